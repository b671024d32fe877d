import json
import pickle
import shutil
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxlogic import DataWarning, InputError, RuleClassifier, analysis, load
from jaxlogic.nn import load_encoder
from jaxlogic.nn.pretrained import fair_share
from tests.checkpoints import write_checkpoint
from tests.recount import check_promises
from tests.tables import reviews

# The last layer of transformers' PyTorch models for these checkpoints and the ids below.
PINNED = json.loads((Path(__file__).parents[1] / "fixtures" / "encoder_outputs.json").read_text())
IDS = np.array([[2, 7, 9, 11, 3], [2, 12, 3, 0, 0]])


@pytest.mark.parametrize("kind", ["bert", "roberta"])
def test_the_encoder_gives_pytorchs_outputs(kind, tmp_path):
    encoder = load_encoder(write_checkpoint(tmp_path, kind)).module()
    with jax.default_matmul_precision("highest"):
        np.testing.assert_allclose(encoder(IDS, IDS > 0)[IDS > 0], PINNED[kind], atol=1e-5)
    half = encoder(IDS, IDS > 0, None, jnp.bfloat16)[IDS > 0]
    assert 1e-4 < np.abs(half - np.array(PINNED[kind])).max() < 0.1


@pytest.mark.parametrize(
    ("kind", "text", "least"),
    [
        pytest.param(
            "bert",
            {
                "fine_tune": True,
                "accumulate": 2,
                "batch_size": 8,
                "learning_rate": 0.01,
                "epochs": 8,
            },
            0.8,
            marks=pytest.mark.slow,
        ),
        pytest.param(
            "bert",
            {
                "fine_tune": True,
                "precision": "bfloat16",
                "prediction_precision": "bfloat16",
                "max_tokens": 32,
                "learning_rate": 0.01,
                "epochs": 8,
            },
            0.8,
            marks=pytest.mark.slow,
        ),
        ("roberta", {"fine_tune": False, "max_tokens": 40}, 0.65),
    ],
)
def test_a_pretrained_backbone_learns_and_opens_without_its_source(kind, text, least, tmp_path):
    (X, y), (new, labels) = reviews(800, 0), reviews(120, 1)
    source = write_checkpoint(tmp_path / "source", kind)
    model = RuleClassifier(
        selector="search", text_columns="text", backbone=source, settings={"text": text}
    )
    records = check_promises(model.fit(X, y), X, y, new)
    assert model.evaluate(new, labels)["backbone_accuracy"] > least
    name = "parts/0/encoder/stack/layers/query/kernel"
    if text["fine_tune"]:
        before = load_encoder(source).weights[name.removeprefix("parts/0/encoder/")]
        assert np.abs(model._fitted.backbone.weights[name] - before).max() > 1e-3
    model.save(tmp_path / "model")
    shutil.rmtree(source)
    for again in (load(tmp_path / "model"), pickle.loads(pickle.dumps(model))):
        assert again.explain(new).to_records() == records
    if "max_tokens" in text:
        with pytest.warns(DataWarning, match="1 of 2 texts were cut"):
            model.predict(new[:2].assign(text=["food " * 99, "food"]))


def test_a_loaded_encoder_tokenises_for_its_module(tmp_path):
    encoder = load_encoder(write_checkpoint(tmp_path, "bert"))
    ids, visible = encoder.tokenise(["the food", "was " * 9], 5)
    assert ids.tolist() == [[2, 5, 6, 3, 0], [2, 7, 7, 7, 3]] and visible.sum() == 9
    assert encoder.module().pool(ids, visible).shape == (2, 16)


def test_the_longest_column_is_cut_first():
    assert [fair_share(lengths, 10) for lengths in ([2, 50], [50, 50], [3, 4])] == [8, 5, 4]


@pytest.mark.parametrize(
    ("file", "change", "message"),
    [
        ("config.json", lambda b: b.replace(b'"bert"', b'"gpt2"'), "model_type 'gpt2'"),
        ("config.json", lambda b: b.replace(b'layers": 2', b'layers": 3'), "encoder.layer.2"),
        ("model.safetensors", lambda b: b[:-5], "damaged"),
        ("model.safetensors", None, "no model.safetensors"),
        ("vocab.txt", None, "no usable tokeniser"),
    ],
)
def test_an_unusable_checkpoint_names_the_cause(file, change, message, tmp_path):
    folder, path = write_checkpoint(tmp_path, "bert"), tmp_path / file
    path.write_bytes(change(path.read_bytes())) if change else path.unlink()
    with pytest.raises(InputError, match=message):
        load_encoder(folder)


def test_a_missing_download_and_a_table_without_text(monkeypatch, train):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    with pytest.raises(InputError, match="could not be fetched"):
        RuleClassifier(backbone="nobody/nothing").fit(["a b", "c d"], [0, 1])
    with pytest.raises(InputError, match="no column is text"):
        RuleClassifier(backbone="nobody/nothing").fit(*train)


@pytest.mark.slow
@pytest.mark.parametrize("fine_tune", [False, True])
def test_a_long_text_is_read_to_its_end_also_when_served(fine_tune, tmp_path):
    X, y = reviews(200, 0)
    settings = {"text": {"fine_tune": fine_tune, "epochs": 1, "groups": 0, "checked_words": 0}}
    model = RuleClassifier(
        selector="search", backbone=write_checkpoint(tmp_path, "bert"), settings=settings
    ).fit([*X.text], y)
    texts = ["food " * 100 + ending * 20 for ending in ("great ", "rude ")] + ["good"]
    beliefs = model.backbone_proba(texts)
    assert abs(beliefs[0, 1] - beliefs[1, 1]) > 1e-5
    np.testing.assert_allclose(model.backbone_proba(texts[2:]), beliefs[2:], atol=1e-6)
    served = jax.export.deserialize(analysis.export_function(model, with_rows=True))
    for some in (texts, texts[2:]):
        found = served.call(*analysis.function_inputs(model, some))
        np.testing.assert_allclose(found["probabilities"], model.predict_proba(some), atol=1e-5)
