"""What no single column shows: cuts that matter within part of the rows, or only in pairs."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse, stats
from sklearn.ensemble import RandomForestRegressor
from sklearn.tree import DecisionTreeClassifier

from jaxlogic.atoms.cuts import even_cuts
from jaxlogic.atoms.guide import CodedColumn, Guide, binned, level_sums, supervised_cuts

_FOREST_ROWS, _PAIR_ROWS = 16_384, 4096
_MOST_PAIRS, _MOST_FEATURES = 3, 1536
_SEARCHED_CLASSES = 4  # Pairs are looked for in the largest classes alone.
_FEWEST_COLUMNS = 5
# Groups are large for a column if they multiply the variance of its effect by this.
_LARGE_EFFECT = 4
_CHANCE_GAIN = 30  # A forest's split is kept if it gains this many times the residual variance.


class Pair(NamedTuple):
    """Two columns that matter together.

    Attributes:
        columns: Their positions.
        targets: For each of them, a target on which it has an effect of its own.
        is_pure: Whether together they say more than they do apart.
    """

    columns: tuple[int, int]
    targets: tuple[np.ndarray, np.ndarray]
    is_pure: bool


def _matrix(columns: Sequence[CodedColumn], rows: np.ndarray) -> np.ndarray:
    return np.array([coded.codes[rows] for coded in columns], np.float32).T


def forest_cuts(columns: Sequence[CodedColumn], guide: Guide) -> list[tuple[int, int]]:
    """The column and rank of each split of a small forest, the most useful first."""
    rows, values = guide.rows[:_FOREST_ROWS], guide.values
    forest = RandomForestRegressor(
        8,
        max_leaf_nodes=128,
        min_samples_leaf=max(guide.min_support // 3, 2),
        max_features=min(0.5, 16 / len(columns)),
        random_state=0,
    )
    targets = (
        values[rows, -1]
        if values.shape[1] <= 2
        else values[rows][:, np.argsort(-values.sum(axis=0))[:16]]
    )
    gains: Counter[tuple[int, int]] = Counter()
    noise = 0.0
    forest.fit(_matrix(columns, rows), targets, guide.weights[rows])
    for tree in (member.tree_ for member in forest):
        loss = tree.impurity * tree.weighted_n_node_samples
        noise += loss[tree.feature < 0].sum() / len(rows) / forest.n_estimators
        for node in np.flatnonzero(tree.feature >= 0):
            split = int(tree.feature[node]), int(np.floor(tree.threshold[node])) + 1
            gains[split] += (
                loss[node] - loss[tree.children_left[node]] - loss[tree.children_right[node]]
            )
    return [
        (at, start)
        for (at, start), gain in gains.most_common()
        if columns[at].has_order and gain > _CHANCE_GAIN * noise
    ]


def _indicators(coded: CodedColumn, rows: np.ndarray, parts: int) -> np.ndarray:
    """`[features, rows]`, standardised: even thresholds, or the commonest categories."""
    codes = coded.codes[rows]
    if coded.has_order:
        holds = codes >= np.array(even_cuts(coded.sizes, parts), int)[:, None]
    else:
        holds = codes == np.arange(min(len(coded.levels), 3 * parts))[:, None]
    holds = holds[holds.any(axis=1) & ~holds.all(axis=1)].astype(np.float32)
    return (holds - holds.mean(axis=1, keepdims=True)) / holds.std(axis=1, keepdims=True)


def informative_columns(columns: Sequence[CodedColumn], guide: Guide) -> list[int]:
    """The columns that bear on the target more than the best of as many random columns would."""
    rows, values = guide.rows, guide.scores
    centred = values[rows] - values[rows].mean(axis=0)
    scaled = centred / (centred.std(axis=0) + 1e-12) / np.sqrt(len(rows) * guide.design_effect)
    scores = np.array([np.abs(_indicators(c, rows, 8) @ scaled).max(initial=0) for c in columns])
    chance = stats.norm.isf(0.05 / len(columns) / max(values.shape[1] - 1, 1))
    return sorted(
        np.argsort(-scores, kind="stable")[: max((scores > chance).sum(), _FEWEST_COLUMNS)].tolist()
    )


def only_marks_groups(coded: CodedColumn, guide: Guide) -> bool:
    """Whether a column tells large groups apart, and bears on the target no more than their luck would.

    A day's weather is such a column if days differ for other reasons. A backbone would learn each day's
    luck from it long before it had learned the other columns, and the rules would then cite the weather.
    """
    if guide.groups is None:
        return False
    rows, groups = guide.rows, np.unique(guide.groups[guide.rows], return_inverse=True)[1]
    count, indicators = groups.max() + 1, _indicators(coded, rows, 8)
    members = sparse.csr_array((np.ones(len(rows)), (groups, np.arange(len(rows)))))
    residuals = guide.scores[rows] - guide.scores[rows].mean(axis=0)
    searched = np.argsort(-residuals.var(axis=0))[
        : _SEARCHED_CLASSES if residuals.shape[1] > 2 else 1
    ]
    terms = np.hstack([indicators.T * residuals[:, [output]] for output in searched])
    sums = members @ terms
    variances = sums.var(axis=0)
    if count < 2 or not (count * variances > _LARGE_EFFECT * np.square(terms).sum(axis=0)).any():
        return False
    # A t-test in which each group is one observation.
    scores = np.abs(sums.mean(axis=0)) / np.sqrt(variances / (count - 1) + 1e-12)
    return bool(2 * stats.t.sf(scores.max(), count - 1) * len(scores) > 0.05)


def _effect(coded: CodedColumn, target: np.ndarray, rows: np.ndarray, min_rows: int) -> np.ndarray:
    """For each row, the scaled mean of `target` on its side of the best cut, or in its category."""
    codes = coded.codes
    if coded.has_order:
        codes = binned(codes, supervised_cuts(codes[rows], target[rows], 2, min_rows))
    sizes, sums = level_sums(codes[rows], target[rows, None], codes.max() + 1)
    effect = np.append(sums[:, 0] / (sizes + 1), 0)[codes]
    return effect / (effect[rows].std() + 1e-12)


def find_pairs(columns: Sequence[CodedColumn], guide: Guide) -> list[Pair]:
    """The pairs of columns whose product best explains the residuals of an additive model."""
    rows, values = guide.rows, guide.scores
    some = rows[:_PAIR_ROWS]
    parts = [_indicators(coded, some, 4) for coded in columns[: _MOST_FEATURES // 3]]
    owners = np.repeat(np.arange(len(parts)), [*map(len, parts)])[:_MOST_FEATURES]
    if len(set(owners)) < 2:
        return []
    features = np.vstack(parts)[:_MOST_FEATURES]
    gram = features @ features.T + (len(features) + 10) * np.eye(len(features), dtype=np.float32)
    found: dict[tuple[int, int], tuple[float, np.ndarray, np.ndarray]] = {}
    for output in np.argsort(-values.var(axis=0))[
        : _SEARCHED_CLASSES if values.shape[1] > 2 else 1
    ]:
        centred = (values[:, output] - values[rows, output].mean()).astype(np.float32)
        rest = centred[some] - np.linalg.solve(gram, features @ centred[some]) @ features
        squares = np.square(features)
        spread = np.sqrt(guide.design_effect * (squares * np.square(rest)) @ squares.T + 1e-9)
        scores = np.abs((features * rest) @ features.T) / spread * (owners[:, None] < owners[None])
        for first, second in zip(
            *np.nonzero(scores > stats.norm.isf(0.01 / scores.size)), strict=True
        ):
            key = int(owners[first]), int(owners[second])
            if scores[first, second] > found.get(key, (0,))[0]:
                found[key] = scores[first, second], centred, features[second]
    best = sorted(found, key=lambda key: -found[key][0])[:_MOST_PAIRS]
    return [_refined(columns, key, *found[key][1:], guide) for key in best]


def _refined(
    columns: Sequence[CodedColumn],
    key: tuple[int, int],
    target: np.ndarray,
    start: np.ndarray,
    guide: Guide,
) -> Pair:
    """Fits `target` as a product of two factors, one for each column, starting from the second's."""
    (one, other), second = (columns[at] for at in key), np.zeros(len(target))
    some, min_rows = guide.rows[: len(start)], guide.min_support
    second[some] = start
    for _ in range(3):
        first = _effect(one, target * second, some, min_rows)
        second = _effect(other, target * first, some, min_rows)
    together = abs((target * first * second)[some].mean())
    apart = max(
        (target * _effect(coded, target.astype(float), some, min_rows))[some].mean()
        for coded in (one, other)
    )
    # The target came multiplied by the weights, and the trees that use the pair apply them again.
    target = target / guide.weights
    return Pair(key, (target * second, target * first), bool(together > apart))


def isolated_rows(columns: Sequence[CodedColumn], is_rare: np.ndarray, length: int) -> int:
    """The rare class's rows under the best nearly pure rule; 0 if that is under half of the class."""
    matrix = _matrix(columns, np.arange(len(is_rare)))
    tree = DecisionTreeClassifier(max_depth=length, class_weight="balanced", random_state=0)
    leaves = tree.fit(matrix, is_rare).apply(matrix)
    hits = np.bincount(leaves, is_rare)
    return int(
        hits[(hits >= 0.8 * np.bincount(leaves)) & (hits >= is_rare.sum() / 2)].max(initial=0)
    )
