"""Tiny Hugging Face checkpoints with seeded weights, written without a download."""

import json
import zlib

import numpy as np
from safetensors.numpy import save_file
from tokenizers import pre_tokenizers

from tests.tables import WORDS

WIDTH, INNER = 16, 24


def tensor_shapes(vocabulary):
    shapes = {
        "embeddings.word_embeddings.weight": (vocabulary, WIDTH),
        "embeddings.position_embeddings.weight": (66, WIDTH),
        "embeddings.token_type_embeddings.weight": (2, WIDTH),
    }
    modules = {"embeddings.LayerNorm": (WIDTH,)}
    for layer in ("encoder.layer.0", "encoder.layer.1"):
        for name in ("self.query", "self.key", "self.value", "output.dense"):
            modules[f"{layer}.attention.{name}"] = WIDTH, WIDTH
        modules[f"{layer}.intermediate.dense"] = INNER, WIDTH
        modules[f"{layer}.output.dense"] = WIDTH, INNER
        modules[f"{layer}.attention.output.LayerNorm"] = modules[f"{layer}.output.LayerNorm"] = (
            WIDTH,
        )
    for name, shape in modules.items():
        shapes |= {f"{name}.weight": shape, f"{name}.bias": shape[:1]}
    return shapes


def write_checkpoint(folder, kind):
    folder.mkdir(parents=True, exist_ok=True)
    if kind == "bert":
        tokens = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *WORDS]
        (folder / "vocab.txt").write_text("\n".join(tokens))
    else:
        tokens = [
            "<s>",
            "<pad>",
            "</s>",
            "<unk>",
            "<mask>",
            *sorted(pre_tokenizers.ByteLevel.alphabet()),
        ]
        (folder / "vocab.json").write_text(
            json.dumps({token: at for at, token in enumerate(tokens)})
        )
        (folder / "merges.txt").write_text("#version: 0.2\n")
    tensors = {}
    for name, shape in tensor_shapes(len(tokens)).items():
        values = np.random.RandomState(zlib.crc32(name.encode())).normal(size=shape) * 0.2
        values += name.endswith("LayerNorm.weight")
        if kind == "bert":  # As in the original BERT checkpoints.
            name = name.replace("Norm.weight", "Norm.gamma").replace("Norm.bias", "Norm.beta")
        tensors[f"{kind}.{name}"] = values.astype(np.float32)
    save_file(tensors, folder / "model.safetensors", {"format": "pt"})
    config = {
        "model_type": kind,
        "vocab_size": len(tokens),
        "hidden_size": WIDTH,
        "intermediate_size": INNER,
        "num_hidden_layers": 2,
        "num_attention_heads": 2,
        "max_position_embeddings": 66,
        "pad_token_id": int(kind == "roberta"),
    }
    (folder / "config.json").write_text(json.dumps(config))
    return str(folder)
