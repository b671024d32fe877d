"""Fine-tuned classifiers, pooling files, shards and the hub's errors."""

import json
from pathlib import Path
from unittest import mock

import jax
import numpy as np
import pandas as pd
import pytest
from huggingface_hub import errors
from safetensors.numpy import load_file, save_file
from scipy.special import expit, softmax
from tokenizers import Tokenizer

from jaxlogic import DataWarning, InputError, RuleClassifier, load
from jaxlogic.backbones import encoder as encoders
from jaxlogic.nn import load_encoder
from tests.backbones.test_encoder import IDS
from tests.checkpoints import write_checkpoint
from tests.tables import reviews

# The logits of transformers' PyTorch classifiers for these checkpoints and IDS.
PINNED = json.loads(
    (Path(__file__).parents[1] / "fixtures" / "classifier_outputs.json").read_text()
)
LABELS = ("SAD", "GLAD")


def logits(encoder, ids, visible, segments=None):
    pooled = jax.jit(lambda *given: encoder.module().pool(*given, segments=segments))(ids, visible)
    return np.asarray(pooled) @ encoder.head["kernel"] + encoder.head["bias"]


@pytest.mark.parametrize("kind", PINNED)
def test_a_classifier_gives_pytorchs_logits(kind, tmp_path):
    np.testing.assert_allclose(
        logits(load_encoder(write_checkpoint(tmp_path, kind, LABELS)), IDS, IDS > 0),
        PINNED[kind],
        atol=1e-4,
    )


def test_a_classifier_is_explained_as_it_is_and_encodes_each_text_once(tmp_path, monkeypatch):
    (X, y), source = reviews(200, 0), write_checkpoint(tmp_path / "source", "distilbert", LABELS)
    texts, encoder = X.text.tolist(), load_encoder(source)
    expected = softmax(logits(encoder, *encoder.tokenise(texts, 32)), axis=1)
    # Its random head knows nothing of the labels, so calibration would flatten its beliefs.
    as_it_is = RuleClassifier(selector="search", backbone=source, settings={"calibrated": False})
    as_it_is.fit(texts, y).save(tmp_path / "m")
    monkeypatch.setattr(encoders, "map_by_length", None)
    np.testing.assert_allclose(load(tmp_path / "m").backbone_proba(texts), expected, atol=1e-4)
    named = as_it_is.fit(texts, np.where(y, "glad", "sad"))
    np.testing.assert_allclose(named.backbone_proba(texts), expected[:, ::-1], atol=1e-4)
    assert named.history_ == []
    unchecked = {
        "text.checked_words": 0
    }  # The check of words encodes each text's shortened copies.
    with pytest.warns(
        DataWarning,
        match="predicts 'SAD', 'GLAD', and y holds 'no', 'yes', so a new head is trained",
    ):
        assert (
            RuleClassifier(selector="search", backbone=source, settings=unchecked)
            .fit(texts, np.where(y, "yes", "no"))
            .history_
        )


def as_it_is(source, X, y, **settings):
    return RuleClassifier(
        selector="search",
        backbone=source,
        text_columns=list(X),
        settings={"calibrated": False, "text.checked_words": 0, **settings},
    ).fit(X, y)


@pytest.mark.parametrize("kind", ["bert", "roberta"])
def test_two_columns_are_read_as_the_tokenisers_own_pair(kind, tmp_path):
    (X, y), source = reviews(60, 0), write_checkpoint(tmp_path / "source", kind, LABELS)
    X = pd.DataFrame({"question": X.text.str[:11], "answer": X.text[::-1].str[:14].to_numpy()})
    encoder = load_encoder(source)
    ids, visible, segments = encoder.tokenise_pairs([*X.question], [*X.answer], 64)
    tokeniser = Tokenizer.from_str(encoder.tokenizer_json)
    for row, pair in enumerate(X.itertuples(index=False)):
        theirs = tokeniser.encode(*pair)
        assert ids[row][visible[row]].tolist() == theirs.ids
        assert segments[row][visible[row]].tolist() == theirs.type_ids
    expected = softmax(logits(encoder, ids, visible, segments), axis=1)
    as_it_is(source, X, y).save(tmp_path / "m")
    np.testing.assert_allclose(load(tmp_path / "m").backbone_proba(X), expected, atol=1e-4)
    one_segment = softmax(logits(encoder, ids, visible), axis=1)
    assert np.allclose(one_segment, expected, atol=1e-3) == (kind == "roberta")


def test_two_numbers_are_not_matched_to_three_labels_without_a_mapping(tmp_path):
    (X, y), labels = reviews(60, 0), ("negative", "neutral", "positive")
    X, y, source = X[["text"]], y.astype(int), write_checkpoint(tmp_path, "bert", labels)
    with pytest.warns(DataWarning, match=r"new head.*head_labels.*'0=negative', '1=positive'"):
        assert as_it_is(source, X, y).history_
    encoder = load_encoder(source)
    expected = softmax(logits(encoder, *encoder.tokenise([*X.text], 32))[:, [0, 2]], axis=1)
    mapped = as_it_is(source, X, y, **{"text.head_labels": ["1=positive", "0=negative"]})
    np.testing.assert_allclose(mapped.backbone_proba(X), expected, atol=1e-4)
    for entries, message in (["1=positive"], "a label of its own"), (["1=glad"], "'glad'"):
        with pytest.raises(InputError, match=message):
            as_it_is(source, X, y, **{"text.head_labels": entries})


def test_a_label_of_a_multi_label_head_gets_a_sigmoid(tmp_path):
    source = write_checkpoint(
        tmp_path, "bert", ("toxic", "threat"), problem_type="multi_label_classification"
    )
    (X, y), encoder = reviews(60, 0), load_encoder(source)
    X, y = X[["text"]], np.asarray(y, int)
    expected = expit(logits(encoder, *encoder.tokenise([*X.text], 32))[:, 1])
    by_name = as_it_is(source, X, pd.Series(y, name="threat"))
    np.testing.assert_allclose(by_name.backbone_proba(X)[:, 1], expected, atol=1e-4)
    with pytest.warns(DataWarning, match="one model for each label"):
        as_it_is(source, X, y)


@pytest.mark.parametrize("mode", ["cls_token", "max_tokens", "lasttoken"])
def test_a_pooling_file_is_honoured(mode, tmp_path):
    folder = write_checkpoint(tmp_path, "bert")
    (tmp_path / "1_Pooling").mkdir()
    (tmp_path / "1_Pooling/config.json").write_text(
        json.dumps({"pooling_mode_mean_tokens": False, f"pooling_mode_{mode}": True})
    )
    if mode == "lasttoken":
        with pytest.raises(InputError, match="pools by 'lasttoken'"):
            load_encoder(folder)
        return
    module = load_encoder(folder).module()
    pooled, vectors = jax.jit(lambda: (module.pool(IDS, IDS > 0)[1], module(IDS, IDS > 0)[1, :3]))()
    np.testing.assert_allclose(
        pooled, vectors[0] if mode == "cls_token" else vectors.max(axis=0), atol=1e-5
    )


def test_shards_load_from_the_cache_without_a_network(tmp_path, monkeypatch):
    folder = tmp_path / "models--some--one/snapshots" / ("0" * 40)
    whole = load_encoder(write_checkpoint(folder, "bert")).weights
    (folder.parents[1] / "refs").mkdir()
    (folder.parents[1] / "refs/main").write_text(folder.name)
    tensors = load_file(folder / "model.safetensors")
    (folder / "model.safetensors").unlink()
    shards = {name: f"part-{at % 2}.safetensors" for at, name in enumerate(tensors)}
    for shard in set(shards.values()):
        save_file(
            {name: tensors[name] for name in tensors if shards[name] == shard}, folder / shard
        )
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": shards}))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    # Only the hub can say that a file is absent, and the cache keeps what it said.
    with pytest.raises(InputError, match="could not be fetched"):
        load_encoder("some/one")
    for file in ("model.safetensors", "1_Pooling/config.json"):
        absent = folder.parents[1] / ".no_exist" / folder.name / file
        absent.parent.mkdir(parents=True, exist_ok=True)
        absent.touch()
    np.testing.assert_equal(load_encoder("some/one").weights, whole)


@pytest.mark.parametrize(
    ("error", "message"),
    [
        (errors.GatedRepoError, "is gated"),
        (errors.RepositoryNotFoundError, "no model on huggingface.co"),
        (errors.HfHubHTTPError, "could not be fetched"),
    ],
)
def test_the_hubs_errors_become_ours(error, message, monkeypatch):
    def refuse(*given):
        raise error("no", response=mock.Mock(headers={}))

    monkeypatch.setattr("huggingface_hub.hf_hub_download", refuse)
    with pytest.raises(InputError, match=message):
        load_encoder("some/one")


def test_labels_are_also_taken_from_label2id(tmp_path):
    source = write_checkpoint(tmp_path, "bert", ("LABEL_0", "LABEL_1"), label2id={"1": 0, "0": 1})
    assert load_encoder(source).labels == ("1", "0")
