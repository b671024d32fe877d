"""Boosted trees on the atoms' truths, whose logits are added to the table network's."""

from typing import Any, NamedTuple

import numpy as np
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from threadpoolctl import threadpool_limits

from jaxlogic.atoms import bits
from jaxlogic.nn.table_network import TREE_DEPTH, TREES_AT_ONCE
from jaxlogic.nn.weights import Weights

MOST_CLASSES = 32  # Each class has trees of its own.
_PATIENCE = 12


class TreeRows(NamedTuple):
    """Rows as the trees learn from them: how many atoms of each chain hold, and the targets."""

    ranks: np.ndarray
    targets: np.ndarray

    @classmethod
    def of(cls, truth: np.ndarray, targets: np.ndarray, chains: list[list[int]]) -> "TreeRows":
        """From packed truths."""
        holds = bits.unpack(truth)
        return cls(np.array([holds[:, chain].sum(axis=1) for chain in chains], np.uint8).T, targets)


def empty_forest(trees: int, outputs: int) -> Weights:
    """The arrays of a `Forest` with room for so many trees, which says nothing yet."""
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


def fit_trees(
    rows: TreeRows,
    validation: TreeRows | None,
    rounds: int,
    seed: int,
    copies: float = 1,
    directions: list[int] | None = None,
) -> Any:
    """scikit-learn's model: of so many rounds, or as many as help on the validation rows."""
    numeric, distinct = rows.targets.dtype.kind == "f", len(rows.targets) / copies
    model = (HistGradientBoostingRegressor if numeric else HistGradientBoostingClassifier)(
        learning_rate=0.12,
        max_iter=rounds,
        max_depth=TREE_DEPTH,
        max_leaf_nodes=int(np.clip(distinct**0.5 / 4, 6, 32)),
        min_samples_leaf=int(copies * np.clip(distinct // 50, 3, 10)),
        l2_regularization=2.0 * copies,
        monotonic_cst=directions if any(directions or ()) else None,
        max_features=0.4,
        early_stopping=validation is not None,
        n_iter_no_change=_PATIENCE,
        tol=1e-4 if numeric or rows.targets.max() < 2 else 2e-3,
        random_state=seed,
    )
    given = {} if validation is None else {"X_val": validation.ranks, "y_val": validation.targets}
    # On so few rows threads gain little, and on a busy machine they wait for each other at every node.
    with threadpool_limits(1, "openmp"):
        return model.fit(rows.ranks, rows.targets, **given)


def best_rounds(model: Any) -> int:
    """The rounds after which a model did best on its validation rows."""
    return max(int(np.argmax(model.validation_score_)), 1)


def as_forest(model: Any, rounds: int, chains: list[list[int]], room: int, outputs: int) -> Weights:
    """The first rounds of a model as the arrays of a `Forest`."""
    forest = empty_forest(room, outputs)
    splits, leaves = (forest[name].reshape(-1, 1 << TREE_DEPTH) for name in ("splits", "leaves"))
    atoms = np.zeros((len(chains), max(map(len, chains))), np.int32)
    for line, chain in zip(atoms, chains, strict=True):
        line[: len(chain)] = chain
    # scikit-learn has no public view of these trees. A test compares ours with its predictions.
    trees = [tree.nodes for own in model._predictors[:rounds] for tree in own]  # noqa: SLF001
    nodes, sizes = np.concatenate(trees), np.array([*map(len, trees)])
    roots = (sizes.cumsum() - sizes)[:, None]
    level = roots
    for depth in range(TREE_DEPTH):
        here = nodes[level]
        is_leaf = here["is_leaf"].astype(
            bool
        )  # Above the last level, it stands for both its children.
        ranks = np.where(is_leaf, 0, here["num_threshold"]).astype(int)
        splits[: len(trees), 1 << depth : 2 << depth] = atoms[here["feature_idx"], ranks]
        children = [np.where(is_leaf, level, roots + here[side]) for side in ("left", "right")]
        level = np.stack(children, axis=-1).reshape(len(trees), -1)
    leaves[: len(trees)] = nodes["value"][level]
    start = model._baseline_prediction.ravel()  # noqa: SLF001
    leaves[: len(start)] += start[:, None]
    forest["used"][0] = -(-rounds // TREES_AT_ONCE)
    return forest
