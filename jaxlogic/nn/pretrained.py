"""Hugging Face checkpoints as blueprints, weights and tokenisers."""

import json
import os
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from jaxlogic.errors import InputError, listing
from jaxlogic.nn.bert import ACTIVATIONS, BertBlueprint, LayerShape
from jaxlogic.nn.blueprint import Weights, layout

ARCHITECTURES = ("bert", "roberta", "xlm-roberta")
_LAYER_NAMES = {
    "query": "attention.self.query",
    "key": "attention.self.key",
    "value": "attention.self.value",
    "merge": "attention.output.dense",
    "attention_norm": "attention.output.LayerNorm",
    "widen": "intermediate.dense",
    "narrow": "output.dense",
    "output_norm": "output.LayerNorm",
}


class Checkpoint(NamedTuple):
    """A pretrained encoder. `tokenizer` is the JSON form of the `tokenizers` library."""

    blueprint: BertBlueprint
    weights: Weights
    tokenizer: str


def _fetch(name: str, file: str) -> Path | None:
    """A file of a local folder or a hub model, or None if the model has no such file."""
    if Path(name).is_dir():
        return Path(name, file) if Path(name, file).is_file() else None
    from huggingface_hub import errors, hf_hub_download

    try:
        return Path(hf_hub_download(name, file))
    except errors.RemoteEntryNotFoundError:
        return None
    except Exception as error:  # The hub's client raises errors of many kinds.
        raise InputError(
            f"The backbone {name!r} is no folder here, and could not be fetched from "
            f"huggingface.co ({type(error).__name__}). Check the name and the connection, or "
            "download the model and pass its folder."
        ) from None


def _blueprint(name: str) -> BertBlueprint:
    from transformers import AutoConfig

    path = _fetch(name, "config.json")
    if path is None:
        raise InputError(f"The backbone {name!r} has no config.json. Name a Hugging Face model.")
    written = json.loads(path.read_bytes())
    for key, known in (
        ("model_type", ARCHITECTURES),
        ("hidden_act", tuple(ACTIVATIONS)),
        ("position_embedding_type", ("absolute",)),
    ):
        if (found := written.get(key, None if key == "model_type" else known[0])) not in known:
            raise InputError(
                f"The backbone {name!r} has the {key} {found!r}, which is not supported. Choose a "
                f"model with {listing(known)}, such as google-bert/bert-base-uncased."
            )
    config = AutoConfig.for_model(**written)
    layer = LayerShape(
        config.hidden_size,
        config.num_attention_heads,
        config.intermediate_size,
        config.hidden_act,
        config.layer_norm_eps,
        config.hidden_dropout_prob,
    )
    first = 0 if config.model_type == "bert" else config.pad_token_id + 1
    return BertBlueprint(
        layer, config.num_hidden_layers, config.vocab_size, config.max_position_embeddings, first
    )


def _tensors(name: str) -> dict[str, np.ndarray]:
    from safetensors import SafetensorError
    from safetensors.numpy import load_file

    files = [_fetch(name, "model.safetensors")]
    if not files[0] and (index := _fetch(name, "model.safetensors.index.json")):
        shards = sorted(set(json.loads(index.read_bytes())["weight_map"].values()))
        files = [_fetch(name, shard) for shard in shards]
    tensors: dict[str, np.ndarray] = {}
    for file in files:
        if file is None:
            raise InputError(
                f"The backbone {name!r} has no model.safetensors. Convert it: load it with "
                "transformers and call save_pretrained."
            )
        try:
            tensors |= load_file(file)
        except SafetensorError as error:
            raise InputError(f"{file} is damaged ({error}). Download it again.") from None
    old_names = {"gamma": "weight", "beta": "bias"}
    return {
        f"{stem.removeprefix('bert.').removeprefix('roberta.')}.{old_names.get(last, last)}": tensor
        for (stem, _, last), tensor in (
            (key.rpartition("."), tensor) for key, tensor in tensors.items()
        )
    }


def _weights(name: str, blueprint: BertBlueprint) -> Weights:
    tensors = _tensors(name)
    shapes = layout(blueprint).shapes
    faults = []

    def take(key: str, shape: tuple[int, ...], change: Any = np.asarray) -> np.ndarray:
        if key not in tensors or change(tensors[key]).shape != shape:
            faults.append(key)
            return np.zeros(shape, np.float32)
        return change(tensors[key]).astype(np.float32)

    weights = {
        ours: take(f"embeddings.{theirs}", shapes[ours])
        for ours, theirs in (
            ("words/embedding", "word_embeddings.weight"),
            ("positions/embedding", "position_embeddings.weight"),
            ("norm/scale", "LayerNorm.weight"),
            ("norm/bias", "LayerNorm.bias"),
        )
    }
    weights["segment"] = take(
        "embeddings.token_type_embeddings.weight", shapes["segment"], lambda t: t[0]
    )
    for ours in sorted(shapes.keys() - weights.keys()):
        module, role = ours.split("/")[-2:]
        theirs = f"{_LAYER_NAMES[module]}.{'bias' if role == 'bias' else 'weight'}"
        # PyTorch stores a dense layer as (out, in).
        layers = [
            take(f"encoder.layer.{n}.{theirs}", shapes[ours][1:], np.transpose)
            for n in range(blueprint.depth)
        ]
        weights[ours] = np.ascontiguousarray(np.stack(layers))
    if faults:
        raise InputError(
            f"The weights of {name!r} do not fit its config.json. Missing or of another shape: "
            f"{listing(faults, 5)}. Download the model again."
        )
    return weights


def _tokenizer(name: str) -> str:
    from transformers import AutoTokenizer

    try:
        tokenizer: Any = AutoTokenizer.from_pretrained(name, trust_remote_code=False)
        if len(tokenizer) <= len(tokenizer.all_special_ids):
            raise ValueError("its vocabulary is empty")
        return tokenizer.backend_tokenizer.to_str()
    except (OSError, ValueError, TypeError, AttributeError) as error:
        raise InputError(
            f"The backbone {name!r} has no usable tokeniser ({error}). Add its tokenizer.json."
        ) from None


def load_checkpoint(name: str) -> Checkpoint:
    """Reads a BERT or RoBERTa model from a local folder, or by its name on the Hugging Face hub."""
    os.environ.setdefault("TRANSFORMERS_NO_ADVISORY_WARNINGS", "1")  # PyTorch is not missed here.
    name = os.path.expanduser(name)
    blueprint = _blueprint(name)
    return Checkpoint(blueprint, _weights(name, blueprint), _tokenizer(name))
