"""A new backbone for a table's columns, with its first weights."""

import dataclasses

import numpy as np

from jaxlogic.atoms import bits
from jaxlogic.atoms.pool import AtomPool
from jaxlogic.config import Settings
from jaxlogic.data.schema import Schema
from jaxlogic.data.table import Name, Table
from jaxlogic.errors import InputError
from jaxlogic.nn.backbone import Backbone, Inputs, Reader
from jaxlogic.nn.bag import BagReader
from jaxlogic.nn.blocks import on_cpu
from jaxlogic.nn.blueprint import Weights, initial_weights, prefixed
from jaxlogic.nn.columns import ColumnReader
from jaxlogic.nn.custom import CustomBackbone, CustomReader
from jaxlogic.nn.encoder import (
    FrozenBlueprint,
    FrozenReader,
    Tokeniser,
    TunedBlueprint,
    TunedReader,
)
from jaxlogic.nn.pretrained import load_checkpoint
from jaxlogic.nn.table import TableReader

Start = tuple[Reader, Weights]  # A reader, and those of its first weights that are not random.


def standardiser(values: np.ndarray) -> Weights:
    """Each column's `centre`, and a `stretch` to about unit spread that does not blow up noise."""
    spread = values.std(axis=0)
    return {"centre": values.mean(axis=0), "stretch": 1 / (spread + 0.1 * spread.mean() + 1e-6)}


def _pretrained(name: str, columns: tuple[Name, ...], settings: Settings) -> Start:
    text, own = settings.text, settings.backbone
    blueprint, weights, definition = load_checkpoint(name)
    limit = min(text.max_tokens, blueprint.positions - blueprint.first_position)
    if limit <= 2 * len(columns):
        raise InputError(
            f"{limit} tokens cannot hold {len(columns)} text columns. Raise text.max_tokens."
        )
    tokeniser = Tokeniser(columns, definition, limit)
    if not (not on_cpu() if text.fine_tune == "auto" else text.fine_tune):
        return FrozenReader(
            tokeniser, FrozenBlueprint(blueprint, own.width, own.dropout), weights
        ), {}
    precision = (
        text.precision if text.precision != "auto" else "float32" if on_cpu() else "bfloat16"
    )
    return TunedReader(tokeniser, TunedBlueprint(blueprint, precision)), prefixed(
        "encoder", weights
    )


def _text_readers(
    schema: Schema, sample: Table, settings: Settings, rng: np.random.Generator
) -> list[Start]:
    """One pretrained encoder for all text columns, or else a bag of words for each."""
    columns = schema.texts
    name, text = settings.backbone.name, settings.text
    if name is None:
        # A word may mean the same in all columns, or not, as under "pros" and "cons": read both ways.
        groups = [(column,) for column in columns] + [columns] * (len(columns) > 1)
        return [
            BagReader.fit(group, sample, text.bag_width, text.bag_dropout, rng) for group in groups
        ]
    if not columns:
        raise InputError(
            f"The backbone {name!r} reads text, but no column is text. Name one with text_columns "
            "or --text, or leave the backbone out."
        )
    return [_pretrained(name, columns, settings)]


def own_readers(
    schema: Schema,
    sample: Table,
    settings: Settings,
    custom: CustomBackbone | None,
    rng: np.random.Generator,
) -> list[Start]:
    """The readers that need no atoms: the user's own, or those of the texts and the raw columns."""
    if custom:
        return [CustomReader.fit(custom, sample, int(rng.integers(2**31)))]
    own, starts = settings.backbone, _text_readers(schema, sample, settings, rng)
    if own.reads == "columns" and len(schema.texts) < len(schema.columns):
        starts.append((ColumnReader.fit(schema, sample, own.width, own.depth, own.dropout), {}))
    return starts


def table_reader(pool: AtomPool, settings: Settings) -> Start:
    """The network over the simple atoms that are not words."""
    own, reads = settings.backbone, pool.tabular
    atoms = bits.bucket(np.flatnonzero(reads).max(initial=0) + 1, 64)
    reader = TableReader(atoms, own.width, own.depth, own.dropout)
    return reader, {"reads": reads[:atoms].astype(np.float32)}


def new_backbone(
    starts: list[Start], targets: np.ndarray, outputs: int, rng: np.random.Generator
) -> Backbone:
    """Joins the readers under a head that starts at the base rate."""
    backbone = Backbone(tuple(reader for reader, _ in starts), outputs, {})
    given: Weights = {}
    for at, (_, weights) in enumerate(starts):
        given |= prefixed(f"parts/{at}", weights)
    if outputs > 1:
        counts = np.bincount(targets, minlength=outputs)
        given["head/bias"] = np.log((counts + 1) / counts.sum()).astype(np.float32)
    return dataclasses.replace(backbone, weights=initial_weights(backbone.blueprint, rng, given))


def standardised(backbone: Backbone, sample: Inputs) -> Backbone:
    """Centres the truths, and standardises a frozen encoder's vectors, on these inputs."""
    weights = dict(backbone.weights)
    for at, reader in enumerate(backbone.readers):
        if isinstance(reader, FrozenReader):
            weights |= prefixed(f"parts/{at}", standardiser(sample[at]))
        elif isinstance(reader, TableReader):
            chunks = np.array_split(sample[at], 1 + sample[at].size * 8 // bits.CHUNK_CELLS)
            holding = sum(bits.unpack(chunk).sum(axis=0, dtype=np.int32) for chunk in chunks)
            weights[f"parts/{at}/centre"] = np.float32(holding / len(sample[at]))
    return dataclasses.replace(backbone, weights=weights)
