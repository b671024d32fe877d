"""Boosted trees on the atoms' truths, whose logits are added to the table network's.

Boosting takes time for each input, and a column has an atom for each of its categories. So a column of many
categories is one input: the rank of its category's mean target. The trees then fit several times faster,
and are as accurate. Each of their splits on it is a set of categories.
"""

from collections import defaultdict
from typing import TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Bool, Float
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from threadpoolctl import threadpool_limits

from jaxlogic.atoms import bits
from jaxlogic.atoms.pool import AtomPool
from jaxlogic.backbones.row_arrays import LabelledRows
from jaxlogic.backbones.table import input_chains
from jaxlogic.config.settings import Settings
from jaxlogic.data.table import Name
from jaxlogic.data.training_set import TrainingSet
from jaxlogic.nn.weights import Constant, Weights, prefixed
from jaxlogic.runtime import take

Booster: TypeAlias = HistGradientBoostingClassifier | HistGradientBoostingRegressor

TREE_DEPTH, TREES_AT_ONCE = 6, 32
# Each class has trees of its own, so with more classes the network stands alone.
MOST_TREE_CLASSES = 32
_PATIENCE = 12
# Fewer categories than the first would save little. More than the second do not fit in a byte.
_FEWEST_CATEGORIES, _MOST_CATEGORIES = 5, 250
_FEWEST_TO_RANK = 2000  # Rows.
_PRIOR_ROWS = 20  # Each category's mean is shrunk towards the overall one by this many rows.
_MOST_TO_REFIT = 20_000  # On more rows than this, the trees gain nothing from the validation rows.


class Forest(nnx.Module):
    """Boosted trees whose splits are atoms. Each is stored as a full tree, in breadth-first order.

    There is room for `blocks * TREES_AT_ONCE` trees for each output, so that fits share programs.
    Only the first `used` blocks are run. With two classes, the trees predict the logit of the
    second class.

    A split may also be a set of categories, which is numbered after the atoms. `ranks` maps the atoms'
    truths to the rank of a row's category in each such column. `sets` has each set's column, and the
    lowest rank in it.
    """

    splits: Constant
    leaves: Constant
    used: Constant
    ranks: Constant
    sets: Constant

    def __init__(self, shapes: tuple[tuple[str, tuple[int, ...]], ...], outputs: int) -> None:
        self.outputs, self.has_sets = outputs, "sets" in dict(shapes)
        for name, shape in shapes:
            setattr(self, name, Constant(jnp.zeros(shape)))

    def __call__(self, holds: Bool[Array, "rows atoms"]) -> Float[Array, "rows outputs"]:
        if self.has_sets:
            columns, least = self.sets[...]
            ranks = holds.astype(jnp.float32) @ self.ranks[...].astype(jnp.float32)
            holds = jnp.hstack([holds, ranks[:, columns] >= least[None]])
        splits, leaves = self.splits[...], self.leaves[...]
        trees, size = splits.shape[1:]
        starts = (size * jnp.arange(trees))[None]
        rows = holds.shape[1] * jnp.arange(len(holds))[:, None]

        def pick(values: Array, places: Array) -> Array:
            return (
                values.ravel().at[places].get(mode="promise_in_bounds", wrap_negative_indices=False)
            )

        def add(block: Array, total: Array) -> Array:
            nodes = jax.lax.fori_loop(
                0,
                TREE_DEPTH,
                lambda _, at: 2 * at + pick(holds, rows + pick(splits[block], starts + at)),
                jnp.ones((len(holds), trees), jnp.int32),
            )
            return total + pick(leaves[block], starts + nodes - size)

        total = jax.lax.fori_loop(
            0, self.used[...][0], add, jnp.zeros((len(holds), trees), leaves.dtype)
        )
        logits = total.reshape(len(holds), TREES_AT_ONCE, -1).sum(axis=1)
        return jnp.pad(logits, [(0, 0), (int(self.outputs == 2), 0)])


def empty_forest(trees: int, outputs: int) -> Weights:
    """The arrays of a `Forest` with room for so many trees, whose logits are all zero."""
    shape = (
        -(-trees // TREES_AT_ONCE),
        TREES_AT_ONCE * (outputs if outputs > 2 else 1),
        1 << TREE_DEPTH,
    )
    return {
        "splits": np.zeros(shape, np.int32),
        "leaves": np.zeros(shape, np.float32),
        "used": np.zeros(1, np.int32),
    }


def ranked_columns(pool: AtomPool, data: TrainingSet) -> list[list[int]]:
    """The `=` atoms of each column that is worth ranking.

    Several classes give no single order, and a small table takes no time in any case.
    """
    if data.target.outputs > 2 or len(data.sample) < _FEWEST_TO_RANK:
        return []
    columns: dict[Name | None, list[int]] = defaultdict(list)
    for at, atom in enumerate(pool):
        if atom.op == "=" and pool.schema.column(atom.column).kind == "category" and not atom.bound:
            columns[atom.column].append(at)
    return [own for own in columns.values() if _FEWEST_CATEGORIES <= len(own) <= _MOST_CATEGORIES]


def no_ranks(columns: list[list[int]], atoms: int) -> Weights:
    """The arrays of `rank_categories` as zeros; nothing if there are no such columns."""
    if not columns:
        return {}
    return {
        "ranks": np.zeros((atoms, len(columns)), np.int32),
        "sets": np.zeros((2, sum(map(len, columns))), np.int32),
    }


def rank_categories(
    rows: LabelledRows, columns: list[list[int]], atoms: int
) -> tuple[Weights, list[list[int]]]:
    """Ranks the categories on these rows.

    Returns:
        A `Forest`'s `ranks` and `sets`; and for each column, its sets as a chain. They are numbered
        after the `atoms` atoms, as in `tree_inputs`.
    """
    arrays, chains, first = no_ranks(columns, atoms), [], 0
    holds, weights = bits.unpack(rows.truth), rows.weights
    centred = weights * (rows.targets - np.average(rows.targets, weights=weights))
    for at, members in enumerate(columns):
        # Code 0 stands for gaps, and for the categories that have no atom.
        codes, size = holds[:, members] @ np.arange(1, len(members) + 1), len(members) + 1
        means = np.bincount(codes, centred, size) / (
            np.bincount(codes, weights, size) + _PRIOR_ROWS
        )
        ranks = means.argsort(kind="stable").argsort()
        own = first + np.arange(len(members))
        first += len(members)
        arrays["ranks"][members, at] = ranks[1:] - ranks[0]
        arrays["sets"][0, own], arrays["sets"][1, own] = at, np.arange(1, size) - ranks[0]
        chains.append((atoms + own).tolist())
    return arrays, chains


def tree_inputs(truth: np.ndarray, chains: list[list[int]], arrays: Weights) -> np.ndarray:
    """For each row, how many atoms of each chain hold. `arrays` are those of `rank_categories`."""
    holds = bits.unpack(truth)
    if arrays:
        ranks, (columns, least) = arrays["ranks"], arrays["sets"]
        members = np.flatnonzero(ranks.any(axis=1))
        found = holds[:, members] @ ranks[members].astype(np.float32)
        holds = np.hstack([holds[:, : len(ranks)], found[:, columns] >= least])
    return np.array([holds[:, chain].sum(axis=1) for chain in chains], np.uint8).T


def as_forest(
    model: Booster, rounds: int, chains: list[list[int]], room: int, outputs: int
) -> Weights:
    """The first rounds of a model as the arrays of a `Forest`."""
    forest = empty_forest(room, outputs)
    splits, leaves = (forest[name].reshape(-1, 1 << TREE_DEPTH) for name in ("splits", "leaves"))
    atoms = np.zeros((len(chains), max(map(len, chains))), np.int32)
    for line, chain in zip(atoms, chains, strict=True):
        line[: len(chain)] = chain
    # scikit-learn has no public view of these trees. A test compares ours with its predictions.
    trees = [tree.nodes for stage in model._predictors[:rounds] for tree in stage]  # noqa: SLF001
    nodes, sizes = np.concatenate(trees), np.array([*map(len, trees)])
    roots = (sizes.cumsum() - sizes)[:, None]
    level = roots
    for depth in range(TREE_DEPTH):
        here = nodes[level]
        # A leaf above the last level is copied into both its children.
        is_leaf = here["is_leaf"].astype(bool)
        ranks = np.where(is_leaf, 0, here["num_threshold"]).astype(int)
        splits[: len(trees), 1 << depth : 2 << depth] = atoms[here["feature_idx"], ranks]
        children = [np.where(is_leaf, level, roots + here[side]) for side in ("left", "right")]
        level = np.stack(children, axis=-1).reshape(len(trees), -1)
    leaves[: len(trees)] = nodes["value"][level]
    start = model._baseline_prediction.ravel()  # noqa: SLF001
    leaves[: len(start)] += start[:, None]
    forest["used"][0] = -(-rounds // TREES_AT_ONCE)
    return forest


def fit_forest(
    data: TrainingSet,
    pool: AtomPool,
    settings: Settings,
    rows: LabelledRows,
    validation: LabelledRows,
    atoms: int,
) -> tuple[Weights, Weights]:
    """The arrays of a `Forest` that stops early on the validation rows, and of one that has seen them too.

    `atoms` is the number of atoms that the table network reads.
    """
    room, outputs, effect = settings.backbone.trees, data.target.outputs, data.design.effect
    ranked = ranked_columns(pool, data)
    ranks, set_chains = rank_categories(take(rows, data.unheld_sample), ranked, atoms)
    members = {atom for column in ranked for atom in column}
    chains = [chain for chain in input_chains(pool) if chain[0] not in members]
    directions = [int(pool.directions[chain[0]]) for chain in chains] + [0] * len(ranked)
    chains += set_chains

    def fit(positions: np.ndarray, rounds: int, **given: np.ndarray) -> Booster:
        truth, _, targets, weights = take(rows, positions)
        distinct = len(targets) / effect
        kind = HistGradientBoostingClassifier if outputs > 1 else HistGradientBoostingRegressor
        model = kind(
            learning_rate=0.12,
            max_iter=rounds,
            max_depth=TREE_DEPTH,
            max_leaf_nodes=int(np.clip(distinct**0.5 / 4, 6, 32)),
            min_samples_leaf=int(effect * np.clip(distinct // 50, 3, 10)),
            l2_regularization=2.0 * effect,
            monotonic_cst=directions if any(directions) else None,
            max_features=0.4,
            early_stopping=bool(given),
            n_iter_no_change=_PATIENCE,
            tol=1e-4 if outputs <= 2 else 2e-3,
            random_state=settings.random_state,
        )
        if data.target.deviance.name == "poisson":
            model.set_params(loss="poisson")
        if data.design.is_weighted:
            given["sample_weight"] = weights
        # Use one thread. More gain little on a sample this small, and on a busy machine they stall
        # while they synchronise at every tree node.
        with threadpool_limits(1, "openmp"):
            return model.fit(tree_inputs(truth, chains, ranks), targets, **given)

    model = fit(
        data.unheld_sample,
        room,
        X_val=tree_inputs(validation.truth, chains, ranks),
        y_val=validation.targets,
        sample_weight_val=validation.weights,
    )
    rounds, final = max(int(np.argmax(model.validation_score_)), 1), model
    if data.held.any() and len(data.sample) <= _MOST_TO_REFIT / max(outputs // 2, 1):
        final = fit(data.sample, rounds)
    first, second = (
        as_forest(own, rounds, chains, room, outputs) | ranks for own in (model, final)
    )
    return prefixed("forest", first), prefixed("forest", second)
