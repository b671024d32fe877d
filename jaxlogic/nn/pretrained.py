"""Hugging Face checkpoints as configurations, weights and tokenisers."""

import json
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jax
import numpy as np

from jaxlogic.errors import InputError, listing
from jaxlogic.nn.token_ids import TokenPacker
from jaxlogic.nn.transformer import ACTIVATIONS, BertConfig, BertEncoder, LayerConfig
from jaxlogic.nn.weights import Weights, assemble, layout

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


@dataclass(frozen=True, repr=False, eq=False)
class PretrainedEncoder:
    """A BERT or RoBERTa checkpoint. Models and `start_draft` take one as their `backbone`.

    Attributes:
        name: The hub name or folder that it came from.
        config: The shape of the network.
        weights: Its arrays, by path.
        tokenizer_json: The tokeniser, in the form of the `tokenizers` library.
    """

    name: str
    config: BertConfig
    weights: Weights
    tokenizer_json: str

    def __repr__(self) -> str:
        return f"load_encoder({self.name!r})"

    def module(self) -> BertEncoder:
        """The Flax module with these weights."""
        return assemble(self.config, jax.device_put(self.weights))

    def tokenise(
        self, texts: Sequence[str], max_tokens: int = 128
    ) -> tuple[np.ndarray, np.ndarray]:
        """The module's `ids` and `visible`, each `[texts, max_tokens]`. Longer texts are cut."""
        most = self.config.positions - self.config.first_position
        if isinstance(texts, str) or not 2 <= max_tokens <= most:
            raise InputError(f"Pass a list of texts, and a max_tokens from 2 to {most}.")
        ids, _ = TokenPacker(self.tokenizer_json)([list(texts)], max_tokens)
        return np.maximum(ids - 1, 0), ids > 0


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


def _config(name: str) -> BertConfig:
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
    layer = LayerConfig(
        width=config.hidden_size,
        heads=config.num_attention_heads,
        inner=config.intermediate_size,
        activation=config.hidden_act,
        epsilon=config.layer_norm_eps,
        dropout=config.hidden_dropout_prob,
    )
    first = 0 if config.model_type == "bert" else config.pad_token_id + 1
    return BertConfig(
        layer=layer,
        depth=config.num_hidden_layers,
        vocabulary=config.vocab_size,
        positions=config.max_position_embeddings,
        first_position=first,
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


def _weights(name: str, config: BertConfig) -> Weights:
    tensors = _tensors(name)
    shapes = {name: spec.shape for name, spec in layout(config).specs.items()}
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
            for n in range(config.depth)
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


def load_encoder(name: str | os.PathLike[str]) -> PretrainedEncoder:
    """Reads a BERT or RoBERTa model from a local folder, or by its name on the Hugging Face hub."""
    os.environ.setdefault("TRANSFORMERS_NO_ADVISORY_WARNINGS", "1")  # PyTorch is not missed here.
    name = os.path.expanduser(name)
    config = _config(name)
    return PretrainedEncoder(name, config, _weights(name, config), _tokenizer(name))
