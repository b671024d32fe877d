"""Hugging Face checkpoints, from the hub or a folder: their configuration, weights and tokeniser."""

import json
import os
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import jax
import numpy as np

from jaxlogic.errors import InputError, listing
from jaxlogic.nn.transformer import ACTIVATIONS, BertConfig, BertEncoder, LayerConfig, unpack_ids
from jaxlogic.nn.weights import Weights, assemble, layout, prefixed

# For each architecture: the name of its classifier's pooler layer, that layer's activation, and the
# name of the output layer.
_HEADS = {
    "bert": ("pooler.dense", "tanh", "classifier"),
    "distilbert": ("pre_classifier", "relu", "classifier"),
    **dict.fromkeys(
        ["roberta", "xlm-roberta"], ("classifier.dense", "tanh", "classifier.out_proj")
    ),
}
# Each of our modules under its name in BERT, and in DistilBERT.
_LAYER_NAMES = {
    "query": ("attention.self.query", "attention.q_lin"),
    "key": ("attention.self.key", "attention.k_lin"),
    "value": ("attention.self.value", "attention.v_lin"),
    "merge": ("attention.output.dense", "attention.out_lin"),
    "attention_norm": ("attention.output.LayerNorm", "sa_layer_norm"),
    "widen": ("intermediate.dense", "ffn.lin1"),
    "narrow": ("output.dense", "ffn.lin2"),
    "output_norm": ("output.LayerNorm", "output_layer_norm"),
}


@dataclass(frozen=True, repr=False, eq=False)
class PretrainedEncoder:
    """A BERT, DistilBERT or RoBERTa checkpoint. Models and `start_draft` take one as their `backbone`.

    Attributes:
        name: The hub name or folder that it came from.
        config: The shape of the network.
        weights: Its arrays, by path.
        tokenizer_json: The tokeniser, in the form of the `tokenizers` library.
        head: If it is a classifier, the `kernel` and `bias` that map a pooled vector to its logits.
        labels: Their names.
        is_multi_label: Whether each logit is the log-odds of its own label, whatever the others are.
    """

    name: str
    config: BertConfig
    weights: Weights
    tokenizer_json: str
    head: Weights = field(default_factory=dict)
    labels: tuple[str, ...] = ()
    is_multi_label: bool = False

    def __repr__(self) -> str:
        return f"load_encoder({self.name!r})"

    def module(self) -> BertEncoder:
        """The Flax module with these weights."""
        return assemble(self.config, jax.device_put(self.weights))

    def tokenise(
        self, texts: Sequence[str], max_tokens: int = 128
    ) -> tuple[np.ndarray, np.ndarray]:
        """The module's `ids` and `visible`, each `[texts, max_tokens]`. Longer texts are cut."""
        return self._tokenise([texts], max_tokens, 2)[:2]

    def tokenise_pairs(
        self, firsts: Sequence[str], seconds: Sequence[str], max_tokens: int = 128
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Like `tokenise`, for pairs of texts. The third array is the module's `segments`."""
        if len(firsts) != len(seconds):
            raise InputError(f"Pass as many second texts as first ones, {len(firsts):,}.")
        return self._tokenise([firsts, seconds], max_tokens, 4)

    def _tokenise(
        self, columns: Sequence[Sequence[str]], max_tokens: int, fewest: int
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        most = self.config.window
        if any(isinstance(texts, str) for texts in columns) or not fewest <= max_tokens <= most:
            raise InputError(f"Pass a list of texts, and a max_tokens from {fewest} to {most}.")
        packed, _ = TokenPacker(self.tokenizer_json)([*map(list, columns)], max_tokens)
        return unpack_ids(packed)


def _pooling(name: str) -> str:
    """How sentence-transformers pools this model's tokens; by their mean, if it does not say."""
    written = read_json(name, "1_Pooling/config.json") or {}
    modes = [
        key.removeprefix("pooling_mode_")
        for key, on in written.items()
        if key.startswith("pooling_mode_") and on
    ]
    mode = "+".join(modes) or str(written.get("pooling_mode", "mean"))
    if (known := mode.removesuffix("_tokens").removesuffix("_token")) not in ("mean", "cls", "max"):
        raise InputError(
            f"The backbone {name!r} pools by {mode!r}. Choose one that pools by mean, cls or max."
        )
    return known


def _config(name: str, written: dict[str, Any]) -> BertConfig:
    from transformers import AutoConfig

    is_distilled = written.get("model_type") == "distilbert"
    for key, known in (
        ("model_type", tuple(_HEADS)),
        ("activation" if is_distilled else "hidden_act", tuple(ACTIVATIONS)),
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
        inner=config.hidden_dim if is_distilled else config.intermediate_size,
        activation=config.activation if is_distilled else config.hidden_act,
        epsilon=1e-12 if is_distilled else config.layer_norm_eps,
        dropout=config.dropout if is_distilled else config.hidden_dropout_prob,
    )
    classifies = any(
        kind.endswith("ForSequenceClassification") for kind in config.architectures or ()
    )
    return BertConfig(
        layer=layer,
        depth=config.num_hidden_layers,
        vocabulary=config.vocab_size,
        positions=config.max_position_embeddings,
        first_position=config.pad_token_id + 1 if "roberta" in config.model_type else 0,
        pooling="cls" if classifies else _pooling(name),
        pooler=_HEADS[config.model_type][1] if classifies else None,
        has_second_segment=config.model_type == "bert" and config.type_vocab_size > 1,
    )


def _plain_name(key: str) -> str:
    """Strips a tensor name's model prefix, and renames legacy `gamma` and `beta` parameters."""
    stem, _, last = re.sub(r"^(bert|distilbert|roberta)\.", "", key).rpartition(".")
    return f"{stem}.{ {'gamma': 'weight', 'beta': 'bias'}.get(last, last) }"


def _weights(name: str, kind: str, config: BertConfig, labels: int) -> tuple[Weights, Weights]:
    """The encoder's weights, and those of the last layer of any classifier."""
    tensors = {_plain_name(key): tensor for key, tensor in read_tensors(name).items()}
    shapes = {name: spec.shape for name, spec in layout(config).specs.items()}
    faults, width, is_distilled = [], config.layer.width, kind == "distilbert"

    def take(
        key: str, shape: tuple[int, ...], change: Callable[[np.ndarray], np.ndarray] = np.asarray
    ) -> np.ndarray:
        if key not in tensors or change(tensors[key]).shape != shape:
            faults.append(key)
            return np.zeros(shape, np.float32)
        return change(tensors[key]).astype(np.float32, order="C")

    def dense(theirs: str, outputs: int) -> Weights:
        # PyTorch stores a dense layer as (out, in).
        return {
            "kernel": take(f"{theirs}.weight", (width, outputs), np.transpose),
            "bias": take(f"{theirs}.bias", (outputs,)),
        }

    weights = {
        ours: take(f"embeddings.{theirs}", shapes[ours])
        for ours, theirs in (
            ("words/embedding", "word_embeddings.weight"),
            ("positions/embedding", "position_embeddings.weight"),
            ("norm/scale", "LayerNorm.weight"),
            ("norm/bias", "LayerNorm.bias"),
        )
    }
    segments = "embeddings.token_type_embeddings.weight"
    weights["segment"] = (
        np.zeros(width, np.float32) if is_distilled else take(segments, (width,), lambda t: t[0])
    )
    if config.has_second_segment:
        weights["second_segment"] = take(segments, (width,), lambda t: t[1:2].ravel())
    pooler, _, last = _HEADS[kind]
    weights |= prefixed("pooler", dense(pooler, width)) if config.pooler else {}
    head = dense(last, labels) if config.pooler else {}
    for ours in sorted(shapes.keys() - weights.keys()):
        module, role = ours.split("/")[-2:]
        theirs = f"{_LAYER_NAMES[module][is_distilled]}.{'bias' if role == 'bias' else 'weight'}"
        stack = "transformer" if is_distilled else "encoder"
        weights[ours] = np.stack(
            [
                take(f"{stack}.layer.{n}.{theirs}", shapes[ours][1:], np.transpose)
                for n in range(config.depth)
            ]
        )
    if faults:
        raise InputError(
            f"The weights of {name!r} do not fit its config.json. Missing or of another shape: "
            f"{listing(faults, 5)}. Download the model again."
        )
    return weights, head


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


def _labels(written: dict[str, Any]) -> tuple[str, ...]:
    """The name of each of a classifier's outputs. Either of its two maps may hold only stock names."""
    given = [*written.get("id2label", {}).items()]
    given += [(str(at), label) for label, at in (written.get("label2id") or {}).items()]
    named = {at: str(label) for at, label in reversed(given) if label != f"LABEL_{at}"}
    count = len(written.get("id2label") or dict(given)) or written.get("num_labels", 2)
    return tuple(named.get(str(at), f"LABEL_{at}") for at in range(count))


def load_encoder(name: str | os.PathLike[str]) -> PretrainedEncoder:
    """Reads a BERT, DistilBERT or RoBERTa model from a folder, or by its name on the Hugging Face hub."""
    # Silence the notice from transformers that PyTorch is missing, as it is not needed.
    os.environ.setdefault("TRANSFORMERS_NO_ADVISORY_WARNINGS", "1")
    name = os.path.expanduser(name)
    if not isinstance(written := read_json(name, "config.json"), dict):
        raise InputError(f"The backbone {name!r} has no config.json. Name a Hugging Face model.")
    config, labels = _config(name, written), _labels(written)
    weights, head = _weights(name, written["model_type"], config, len(labels))
    is_multi_label = written.get("problem_type") == "multi_label_classification"
    return PretrainedEncoder(
        name, config, weights, _tokenizer(name), head, labels if head else (), is_multi_label
    )


def fetch(name: str, file: str) -> Path | None:
    """The local path of a model's file, or None if the model has none. Offline, the cache is used."""
    if Path(name).is_dir():
        return Path(name, file) if Path(name, file).is_file() else None
    from huggingface_hub import errors, hf_hub_download, try_to_load_from_cache

    try:
        return Path(hf_hub_download(name, file))
    except errors.RemoteEntryNotFoundError:
        return None
    except errors.GatedRepoError:
        cause = "is gated. Accept its terms on huggingface.co, and log in with `hf auth login`"
    except (errors.RepositoryNotFoundError, errors.HFValidationError):
        cause = (
            "is no folder here, and no model on huggingface.co. Check the name; for a private "
            "model, run `hf auth login`"
        )
    except Exception as error:  # The hub's client raises errors of many kinds.
        # The cache also holds the hub's earlier word that a file is absent, as an object that is no path.
        if not isinstance(try_to_load_from_cache(name, file), str | None):
            return None
        # A mirror of the hub answers for an absent file with a plain 404, without the hub's own header.
        if (
            isinstance(answer := error.__cause__, errors.HfHubHTTPError)
            and answer.response.status_code == 404
        ):
            return None
        cause = (
            f"is no folder here, and its {file} could not be fetched from huggingface.co "
            f"({type(error).__name__}). Check the connection, or download the model and pass its "
            "folder"
        )
    raise InputError(f"The backbone {name!r} {cause}.")


def read_json(name: str, file: str) -> Any:
    """The values in one of a model's files; None if it has no such file."""
    try:
        return (path := fetch(name, file)) and json.loads(path.read_bytes())
    except (json.JSONDecodeError, UnicodeError) as error:
        raise InputError(
            f"The {file} of {name!r} is damaged ({error}). Download it again."
        ) from None


def read_tensors(name: str) -> dict[str, np.ndarray]:
    """All of a model's weights, from one file or from its shards."""
    from safetensors import SafetensorError
    from safetensors.numpy import load_file

    files = {"model.safetensors": fetch(name, "model.safetensors")}
    if not any(files.values()) and (index := read_json(name, "model.safetensors.index.json")):
        files = {shard: fetch(name, shard) for shard in sorted(set(index["weight_map"].values()))}
    tensors: dict[str, np.ndarray] = {}
    for file, path in files.items():
        if path is None:
            raise InputError(
                f"The backbone {name!r} has no {file}. Download it whole; if it has only PyTorch's "
                "files, load it with transformers and call save_pretrained."
            )
        try:
            tensors |= load_file(path)
        except SafetensorError as error:
            raise InputError(f"{path} is damaged ({error}). Download it again.") from None
    return tensors


class TokenPacker:
    """Applies a tokeniser, given as JSON, to one or more texts for each row.

    Two texts are joined as the tokeniser's own template joins a pair, and any further text is added as
    the second one was. Without the `pair_template`, all texts are read as the first segment, with one
    separator after each.
    """

    def __init__(self, definition: str, pair_template: bool = True) -> None:
        from tokenizers import Tokenizer

        self._backend = backend = Tokenizer.from_str(definition)
        backend.no_padding()
        backend.no_truncation()
        backend.encode_special_tokens = True  # A "[SEP]" in a user's text stays text.
        self._start, *_, self._end = np.add(backend.encode("a").ids, 1).tolist()
        self._between, self._second_sign = [self._end], 1
        if pair_template:
            pair = backend.encode("a", "a")
            special = np.flatnonzero(pair.special_tokens_mask)[1:-1]
            self._between = (np.array(pair.ids)[special] + 1).tolist()
            self._second_sign = -1 if pair.type_ids[-1] else 1

    def _joined(self, parts: Sequence[Sequence[int]]) -> list[int]:
        tokens = [self._start]
        for at, part in enumerate(parts):
            ending = self._between if at < len(parts) - 1 else [self._end]
            sign = self._second_sign if at else 1
            tokens += [sign * token for token in (*(n + 1 for n in part), *ending)]
        return tokens

    def _windows(self, parts: Sequence[Sequence[int]], max_tokens: int) -> list[list[int]]:
        """One row's packed ids, in as many windows as its longest text needs.

        A text that is short enough stands whole in each, as a question does beside the parts of its passage.
        """
        lengths = [*map(len, parts)]
        share = fair_share(lengths, max_tokens - 2 - len(self._between) * (len(parts) - 1))
        return [
            self._joined([part[at : at + share] if len(part) > share else part for part in parts])
            for at in range(0, max(*lengths, 1), max(share, 1))
        ]

    def windows(
        self, columns: Sequence[Sequence[str]], max_tokens: int, most: int | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Returns the `[windows, max_tokens]` packed ids of all rows, and how many windows each row needs.

        A packed id is the token's id plus one, so that 0 means padding. It is negative in the second
        segment. Of each row, at `most` so many windows are returned.
        """
        blocks = [np.zeros((0, max_tokens), np.int32)]
        counts: list[int] = []
        for first in range(0, len(columns[0]), 1024):
            batches = (_without_surrogates(texts[first : first + 1024]) for texts in columns)
            encoded = [
                self._backend.encode_batch_fast(b, add_special_tokens=False) for b in batches
            ]
            rows = [
                self._windows([p.ids for p in row], max_tokens)
                for row in zip(*encoded, strict=True)
            ]
            windows = [window for row in rows for window in row[:most]]
            blocks.append(np.zeros((len(windows), max_tokens), np.int32))
            for line, window in zip(blocks[-1], windows, strict=True):
                line[: len(window)] = window
            counts += map(len, rows)
        return np.concatenate(blocks), np.array(counts, int)

    def __call__(self, columns: Sequence[Sequence[str]], max_tokens: int) -> tuple[np.ndarray, int]:
        """Returns each row's first window, and the number of rows that are cut short by that."""
        ids, counts = self.windows(columns, max_tokens, most=1)
        return ids, int((counts > 1).sum())


def _without_surrogates(texts: Sequence[str]) -> list[str]:
    """The texts without lone surrogates, which the tokeniser cannot take."""
    return [text.encode("utf-8", "replace").decode() for text in texts]


def fair_share(lengths: list[int], room: int) -> int:
    """The largest length at which the parts, each cut to it, fit in `room`."""
    for done, length in enumerate(sorted(lengths)):
        if length * (len(lengths) - done) > room:
            return room // (len(lengths) - done)
        room -= length
    return max(lengths)
