"""What `jaxlogic bench` times: each kernel with its twin in NumPy, and training steps on made-up rows."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.sharding import Mesh
from jaxtyping import PyTree
from scipy import special

from jaxlogic import training
from jaxlogic.atoms import bits, find_atoms
from jaxlogic.atoms.atom import CONTAINS, Atom
from jaxlogic.atoms.pool import AtomPool
from jaxlogic.config.settings import Settings
from jaxlogic.errors import DataWarning
from jaxlogic.functional import (
    CountTable,
    build_table,
    count_coverage,
    count_swaps,
    rule_stats,
    sample_atom,
)
from jaxlogic.functional.sharding import with_automatic_axes
from jaxlogic.nn.pretrained import PretrainedEncoder
from jaxlogic.nn.transformer import BertConfig, LayerConfig
from jaxlogic.nn.weights import assemble, draw_weights, layout
from jaxlogic.runtime import AXIS, Work, make_mesh, on_cpu, place

ATOMS = 352  # About as many as Adult has.
_PAPER_BATCH = 16


@dataclass(frozen=True, kw_only=True)
class Sizes:
    """What to time. `jaxlogic bench --help` describes the fields."""

    rows: int
    atoms: int
    rules: int
    batch: int
    dtype: str
    devices: int
    tokens: int = 128

    @cached_property
    def mesh(self) -> Mesh | None:
        """The devices that share the work; None for one."""
        return make_mesh(jax.local_devices(), self.devices)

    def put(self, tree: PyTree, *axes: str | None) -> PyTree:
        """Places arrays on those devices."""
        return jax.tree.map(lambda leaf: place(leaf, self.mesh, *axes), tree)


class Job(NamedTuple):
    """A function to time.

    Attributes:
        function: What is timed.
        arguments: Its arguments, on the devices.
        sizes: The sizes that it really has. The first is the number of things that one call handles.
        in_numpy: The same work in NumPy, on the same arguments.
        operand_bytes: What a call reads of the truth table, however often each word is read.
        work: Which of the library's compiler options a model would run it with, if any.
    """

    function: Callable[..., Any]
    arguments: tuple[PyTree, ...]
    sizes: dict[str, int]
    in_numpy: Callable[..., Any] | None = None
    operand_bytes: int | None = None
    work: Work | None = None


def random_problem(rows: int, rules: int, atoms: int = ATOMS) -> tuple[np.ndarray, np.ndarray]:
    """A packed truth table of even chances, and rules of four atoms."""
    rng = np.random.default_rng(0)
    atom_bits = rng.integers(2**32, size=(atoms, -(-rows // 32)), dtype=np.uint32)
    return atom_bits, rng.integers(1, atoms, (rules, 4), dtype=np.int32)


def _count_in_numpy(atom_bits: np.ndarray, rules: np.ndarray) -> np.ndarray:
    chunks = np.array_split(rules, min(len(rules), 1 + len(rules) * atom_bits.shape[1] // 2**15))
    covered = (np.bitwise_and.reduce(atom_bits[chunk.T]) for chunk in chunks)
    return np.concatenate([np.bitwise_count(words).sum(axis=1) for words in covered])


def counting(sizes: Sizes, method: str = "packed") -> Job:
    """`count_coverage` by one of its methods."""
    if method == "pallas" and jax.default_backend() != "gpu":
        raise NotImplementedError("it needs a CUDA GPU")
    # Without matrix units this method is a thousand times slower, and a few rules give its rate.
    count = min(sizes.rules, 256) if method == "matmul" and on_cpu() else sizes.rules
    rows = sizes.rows + -sizes.rows % (32 * sizes.devices)
    atom_bits, rules = random_problem(rows, count, sizes.atoms)
    return Job(
        partial(count_coverage, method=method),
        (sizes.put(atom_bits, None, AXIS), sizes.put(rules)),
        {"rules": count, "rows": rows, "atoms": sizes.atoms},
        _count_in_numpy if method == "packed" else None,
        rules.size * atom_bits[0].nbytes,
    )


def _stats_in_numpy(table: CountTable, rules: np.ndarray) -> tuple[np.ndarray, ...]:
    """The support, the outcome and the leak of `[batch, rules, length]`, for two classes."""
    covered = (np.bitwise_and.reduce(table.atom_bits[chunk.T]) for chunk in rules)
    totals = np.array(
        [np.bitwise_count(words).sum(axis=1) @ table.group_values for words in covered]
    )
    means = totals / np.maximum(totals[..., 1:2], 1e-12)
    return (
        totals[..., 0],
        means[..., 3:5],
        special.entr(means[..., 5:7]).sum(axis=-1) - means[..., 2],
    )


def _table_and_rules(sizes: Sizes, rows: int, count: int) -> tuple[CountTable, np.ndarray]:
    atom_bits, rules = random_problem(rows, count, sizes.atoms)
    atom_bits[0] = 2**32 - 1
    beliefs = np.random.default_rng(0).dirichlet([1, 1], rows).astype(np.float32)
    return build_table(bits.unpack(atom_bits).T[:rows], np.arange(rows) % 2, 2, beliefs), rules


def statistics(sizes: Sizes) -> Job:
    """`rule_stats` on a sample of the rows, which the search and the generator's training run."""
    rows = min(sizes.rows, Settings().sample_rows)
    table, rules = _table_and_rules(sizes, rows, sizes.rules)

    def in_numpy(table: CountTable, rules: np.ndarray) -> object:
        parts = [
            _stats_in_numpy(table, rules[None, at : at + 32]) for at in range(0, len(rules), 32)
        ]
        return [np.concatenate(figures, axis=1)[0] for figures in zip(*parts, strict=True)]

    ran = {"rules": len(rules), "rows": rows, "atoms": sizes.atoms}
    return Job(
        rule_stats,
        sizes.put((table, rules)),
        ran,
        in_numpy,
        rules.size * table.atom_bits[0].nbytes,
        "usual",
    )


def swapping(sizes: Sizes) -> Job:
    """`count_swaps` for a batch of rules, with every atom in each place, as a rule head's gradient needs."""
    rows = min(sizes.rows, Settings().sample_rows)
    table, rules = _table_and_rules(sizes, rows, sizes.batch)

    def in_numpy(table: CountTable, rules: np.ndarray) -> object:
        def swapped(rule: np.ndarray) -> tuple[np.ndarray, ...]:
            others = [
                np.bitwise_and.reduce(table.atom_bits[np.delete(rule, at)])
                for at in range(len(rule))
            ]
            rests = (table._replace(atom_bits=table.atom_bits & rest) for rest in others)
            places = [
                _stats_in_numpy(rest, np.arange(sizes.atoms)[None, :, None]) for rest in rests
            ]
            return tuple(map(np.concatenate, zip(*places, strict=True)))

        return [np.array(figures) for figures in zip(*map(swapped, rules), strict=True)]

    return Job(
        partial(with_automatic_axes, jax.vmap(count_swaps, (None, 0))),
        (sizes.put(table), sizes.put(rules, AXIS)),
        {"rules": len(rules), "rows": rows, "atoms": sizes.atoms},
        in_numpy,
        rules.size * table.atom_bits.nbytes,
    )


def sampling(sizes: Sizes, has_gradient: bool = False) -> Job:
    """Gumbel draws, and with `has_gradient` the straight-through gradient of their costs."""
    shape, dtype = (32 * sizes.batch, sizes.atoms), jnp.dtype(sizes.dtype)
    costs = np.random.default_rng(0).random(shape).astype(dtype)

    def draw(seed: jax.Array, logits: jax.Array, allowed: jax.Array, costs: jax.Array) -> object:
        sample = partial(
            sample_atom,
            jax.random.wrap_key_data(seed, impl="threefry2x32"),
            allowed=allowed,
            fast_noise=True,
        )
        if not has_gradient:
            return sample(logits)
        one_hots, pull_back = jax.vjp(sample, logits)
        return one_hots, *pull_back(costs)

    def in_numpy(
        seed: np.ndarray, logits: np.ndarray, allowed: np.ndarray, costs: np.ndarray
    ) -> object:
        noise = -np.log(
            np.random.default_rng(seed).standard_exponential(shape, np.float32).clip(1e-30)
        )
        scores = np.where(allowed, logits.astype(np.float32) + noise, -np.inf)
        one_hots = (scores.argmax(axis=1)[:, None] == np.arange(shape[1])).astype(dtype)
        if not has_gradient:
            return one_hots
        soft, costs = special.softmax(scores, axis=1), costs.astype(np.float32)
        return one_hots, soft * (costs - (soft * costs).sum(axis=1, keepdims=True))

    arguments = (
        sizes.put(np.zeros(2, np.uint32)),
        *sizes.put((np.zeros(shape, dtype), np.ones(shape, bool), costs), AXIS),
    )
    return Job(
        partial(with_automatic_axes, draw),
        arguments,
        {"draws": shape[0], "atoms": shape[1]},
        in_numpy,
    )


def untrained(stage: training.Stage[training.Draft]) -> training.Draft:
    """The draft after a stage that takes no step."""
    return stage.finish(
        training.build_trainer(stage, optax.identity()).init(jax.random.key(0)).params
    )


def step_of(stage: training.Stage, sizes: Sizes, work: Work, **ran: int) -> Job:
    """One AdamW update of a stage: forward, backward and the optimiser."""
    key, (init, step) = jax.random.key(0), training.build_trainer(stage, optax.adamw(1e-3))
    batch = sizes.put(stage.batch(np.random.default_rng(0).choice(stage.rows, sizes.batch)), AXIS)
    return Job(step, (key, sizes.put(init(key)), batch), {"batch": sizes.batch, **ran}, work=work)


def _indexed_draft(
    X: Any,
    atoms: list[Atom],
    settings: dict[str, object],
    backbone: PretrainedEncoder | None = None,
) -> training.Draft:
    """An untrained model with just these atoms. Discovery would drop most, as the labels are noise."""
    y, settings = np.arange(len(X)) % 2, settings | {"atoms.discover": False, "validation_share": 0}
    with warnings.catch_warnings(action="ignore", category=DataWarning):
        pool = AtomPool.of(atoms, find_atoms(X, y, settings=settings).schema, {})
        draft = training.start_draft(pool, X, y, settings=settings, backbone=backbone)
        return training.index_rows(untrained(training.backbone_stage(draft)))


def training_step(sizes: Sizes) -> Job:
    """One update of the default generator and its estimator, on Gumbel draws."""
    rows = int(np.clip(sizes.rows, 64, Settings().sample_rows))
    X = np.random.default_rng(0).random((rows, sizes.atoms // 2), np.float32)
    atoms = [Atom(op, f"x{column}", 0.5) for column in range(X.shape[1]) for op in ("<", ">=")]
    draft = _indexed_draft(X, atoms[: sizes.atoms - 1], {"backbone.trees": 0})
    ran = {"rows": rows, "atoms": len(draft.pool), "candidates": draft.tuning.max_candidates}
    return step_of(training.gumbel_stage(draft), sizes, "usual", **ran)


def usual_encoder() -> tuple[str, BertConfig]:
    """The shape of the encoder that one would use on this kind of device."""
    name, width, depth = ("BERT-tiny", 128, 2) if on_cpu() else ("BERT-base", 768, 12)
    layer = LayerConfig(width=width, heads=width // 64, inner=4 * width)
    return name, BertConfig(
        layer=layer, depth=depth, vocabulary=30_522, positions=512, first_position=0
    )


def encoding(sizes: Sizes) -> Job:
    """An encoder's forward pass, with random weights."""
    rng, (_, config) = np.random.default_rng(0), usual_encoder()

    def encode(weights: PyTree, ids: jax.Array) -> jax.Array:
        return assemble(config, weights).pool(ids, ids >= 0, None, sizes.dtype)

    weights = sizes.put(draw_weights(layout(config).specs, rng))
    ids = sizes.put(
        rng.integers(config.vocabulary, size=(sizes.batch, sizes.tokens), dtype=np.int32), AXIS
    )
    return Job(
        partial(with_automatic_axes, encode),
        (weights, ids),
        {"batch": sizes.batch, "tokens": sizes.tokens},
        work="large",
    )


def made_up_encoder(words: list[str]) -> PretrainedEncoder:
    """The `usual_encoder` with random weights, and a tokeniser that knows these words."""
    from tokenizers import Tokenizer, models, pre_tokenizers, processors

    name, config = usual_encoder()
    vocabulary = ["[UNK]", "[CLS]", "[SEP]", *words][: config.vocabulary]
    tokeniser = Tokenizer(
        models.WordLevel({word: at for at, word in enumerate(vocabulary)}, "[UNK]")
    )
    tokeniser.pre_tokenizer = pre_tokenizers.Whitespace()
    tokeniser.post_processor = processors.BertProcessing(("[SEP]", 2), ("[CLS]", 1))
    return PretrainedEncoder(
        name,
        config,
        draw_weights(layout(config).specs, np.random.default_rng(0)),
        tokeniser.to_str(),
    )


def paper_stage(sizes: Sizes) -> training.Stage:
    """The paper's last stage, on as few made-up texts as give each word atom some rows."""
    words, length = [f"w{number}" for number in range(sizes.atoms - 1)], sizes.tokens - 2
    starts = range(0, max(2 * len(words), 64 * length), length)
    texts = [" ".join(words[(start + at) % len(words)] for at in range(length)) for start in starts]
    settings = {
        "preset": "paper",
        "min_support": 1,
        "text.max_tokens": sizes.tokens,
        "text.precision": "float32" if sizes.dtype == "float32" else "bfloat16",
        "estimator.sampling": "rows",
        "estimator.rules_per_length": 64,
    }
    draft = _indexed_draft(
        texts, [Atom(CONTAINS, "text", word) for word in words], settings, made_up_encoder(words)
    )
    return training.gumbel_stage(untrained(training.estimator_stage(draft)))


def paper_step(sizes: Sizes) -> Job:
    """The paper's real step: an encoder, the generator and the estimator, forward and backward."""
    if on_cpu():  # A larger batch would take it many seconds.
        sizes = replace(sizes, batch=min(sizes.batch, _PAPER_BATCH * sizes.devices))
    stage = paper_stage(sizes)
    assert stage.draft is not None
    return step_of(
        stage,
        sizes,
        "large",
        tokens=stage.batch(stage.rows[:1]).inputs[0].shape[1],
        atoms=len(stage.draft.pool),
    )
