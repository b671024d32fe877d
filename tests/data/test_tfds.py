import json
import socket

import pytest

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
