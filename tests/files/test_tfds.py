import json
import socket
import sys
import tarfile

import pytest

from jaxlogic import InputError
from jaxlogic.files.tfds import TfdsSource
from tests.command_line import jaxlogic
from tests.tables import reviews


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    pytest.importorskip("array_record", reason="TFDS installs it on Linux only")
    import tensorflow_datasets as tfds

    class LocalReviews(tfds.core.GeneratorBasedBuilder):
        VERSION = tfds.core.Version("1.0.0")

        def _info(self):
            features = {
                "text": tfds.features.Text(),
                "mood": tfds.features.ClassLabel(names=["sad", "glad"]),
            }
            return tfds.core.DatasetInfo(
                builder=self,
                features=tfds.features.FeaturesDict(features),
                supervised_keys=("text", "mood"),
            )

        def _split_generators(self, manager):
            return {
                "train": self._generate_examples(400, 0),
                "test": self._generate_examples(90, 1),
            }

        def _generate_examples(self, rows, seed):
            X, y = reviews(rows, seed)
            for at in range(rows):
                yield at, {"text": X.text[at], "mood": int(y[at])}

    def no_network(*args, **kwargs):
        raise AssertionError("TFDS reached for the network")

    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TFDS_DATA_DIR", str(tmp_path_factory.mktemp("tfds")))
        patch.setattr(socket, "getaddrinfo", no_network)
        yield "tfds:local_reviews"


def test_a_dataset_is_built_and_read_without_tensorflow(dataset, tmp_path):
    words = (
        "--test",
        f"{dataset}@test",
        "--text",
        "text",
        "--out",
        tmp_path / "m",
        "--set",
        "selector=search",
    )
    assert "THEN glad" in jaxlogic("train", dataset, *words).out
    figures = json.loads(jaxlogic("eval", tmp_path / "m", "--json").out)
    assert figures["rows"] == 90
    assert figures["accuracy"] > 0.8


def test_unknown_names(dataset):
    assert "Did you mean 'test'" in jaxlogic("train", f"{dataset}@tests", code=2).err
    assert "could not provide" in jaxlogic("train", "tfds:no_such_set", code=2).err


ARCHIVES = {
    "yelp_polarity_reviews": {
        f"yelp_review_polarity_csv/{part}.csv": '"1","Too salty"\n"2","Lovely.\\nNo \\""bad\\"" day"\n'
        for part in ("train", "test")
    },
    "ag_news_subset": {
        f"ag_news_csv/{part}.csv": '"2","Goal","Too salty"\n"3","Tax","Lovely"\n'
        for part in ("train", "test")
    },
    "imdb_reviews": {
        f"aclImdb/{part}/{label}/1.txt": text
        for part in ("train", "test")
        for label, text in (("neg", "Too salty"), ("pos", "Lovely"), ("unsup", "Long"))
    },
}


@pytest.mark.parametrize(
    ("name", "labels"),
    [*zip(ARCHIVES, (["1", "2"], ["Sports", "Business"], ["neg", "pos"]), strict=True)],
)
def test_the_stock_builders_unpack_their_archives(name, labels, dataset, tmp_path, monkeypatch):
    import tensorflow_datasets as tfds

    with pytest.raises(InputError):
        TfdsSource("tfds:no_such_set")  # By now the builder must be known.
    with tarfile.open(tmp_path / "data.tar.gz", "w:gz") as archive:
        for path, text in ARCHIVES[name].items():
            (tmp_path / "file").write_text(text)
            archive.add(tmp_path / "file", path)
    monkeypatch.setattr(
        sys.modules[tfds.builder_cls(name).__module__],
        "_DOWNLOAD_URL",
        str(tmp_path / "data.tar.gz"),
    )
    source = TfdsSource(f"tfds:{name}@test")
    frame, target = source.read(), source.target
    texts = frame["description" if "description" in frame else "text"]
    glad = 'Lovely.\nNo "bad" day' if name.startswith("yelp") else "Lovely"
    assert dict(zip(texts, frame[target], strict=True)) == dict(
        zip(["Too salty", glad], labels, strict=True)
    )
    assert tfds.core.visibility.DatasetType.COMMUNITY_PUBLIC.is_available()
