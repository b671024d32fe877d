"""The final count: each distinct rule made lean, and counted on all training rows."""

import functools
import threading
from collections.abc import Callable

import numpy as np
from jax.sharding import Mesh
from jaxtyping import Array, Int
from scipy.special import entr

from jaxlogic.atoms import bits
from jaxlogic.counting.device_means import DeviceMeans
from jaxlogic.counting.index import RowIndex
from jaxlogic.data.summaries import Summary, summarise_each
from jaxlogic.functional import count_by_class, make_lean
from jaxlogic.runtime.blocks import block_rows, map_rows
from jaxlogic.runtime.meshes import AXIS, place
from jaxlogic.runtime.programs import on_cpu

_MOST_CACHED_RULES = 200_000  # This bounds the memory of a long stream.
_ROUNDING = 1e-13  # A variance below this share of the mean square is only rounding.


def distinct_rules(rules: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The distinct rules, whatever the order of their atoms, and each row's position among them."""
    # For a single row, NumPy's overhead would be a large part of the prediction.
    if len(rules) == 1:
        return np.array(
            [sorted(rules[0].tolist(), key=lambda atom: (not atom, atom))], rules.dtype
        ), np.zeros(1, np.intp)
    last = np.iinfo(rules.dtype).max
    ordered = np.sort(np.where(rules == 0, last, rules), axis=1) % last
    order = np.lexsort(ordered.T[::-1])  # Several times faster than `np.unique` along an axis.
    is_new = np.diff(ordered[order], axis=0, prepend=-1).any(axis=1)
    return ordered[order[is_new]], (is_new.cumsum() - 1)[np.argsort(order)]


def moments_under(
    atom_bits: np.ndarray, values: np.ndarray, weights: np.ndarray | None, rules: np.ndarray
) -> np.ndarray:
    """The weight, mean and variance of the values under each rule; zeros where there are none."""
    moments = np.zeros((len(rules), 3))
    for line, rule in zip(moments, rules, strict=True):
        if not len(slots := bits.covered(atom_bits, rule)):
            continue
        covered, own = values.take(slots), None if weights is None else weights.take(slots)
        mean, weight = np.average(covered, weights=own, returned=True)
        variance = np.average(np.square(covered - mean), weights=own)
        line[:] = weight, mean, variance * (covered != covered[0]).any()
    return moments


def class_weights_under(
    atom_bits: np.ndarray, labels: np.ndarray, weights: np.ndarray, classes: int, rules: np.ndarray
) -> np.ndarray:
    """`[rules, classes]`: the weight of each class's rows under each rule."""
    covers = (bits.covered(atom_bits, rule) for rule in rules)
    sums = [np.bincount(labels.take(slots), weights.take(slots), classes) for slots in covers]
    return np.array(sums).reshape(len(rules), classes)


def _impurity(beliefs: np.ndarray) -> np.ndarray:
    """Entropy, or minus the square. Sufficiency is a share of the variance under any loss."""
    return -np.square(beliefs[..., 0]) if beliefs.shape[-1] == 1 else entr(beliefs).sum(axis=-1)


def count_block(
    classes: int,
    prune: bool,
    atom_bits: Array,
    word_classes: Array,
    rules: Int[Array, "rules length"],
) -> tuple[Int[Array, "rules length"], Int[Array, "rules classes"]]:
    """Returns the rules, made lean if `prune` is set, and their row counts by class."""
    counts = count_by_class(atom_bits, rules, word_classes, classes)
    return make_lean(atom_bits, rules) if prune else rules, counts


class PackedRows:
    """A packed truth table on one device, or split by rows over a mesh. Counts are the same."""

    def __init__(
        self,
        atom_bits: np.ndarray,
        word_classes: np.ndarray,
        classes: int,
        mesh: Mesh | None = None,
    ) -> None:
        if mesh is not None:
            spare = -len(word_classes) % mesh.size
            atom_bits = np.pad(atom_bits, [(0, 0), (0, spare)])
            word_classes = np.pad(word_classes, (0, spare))
        self._arrays = place(atom_bits, mesh, None, AXIS), place(word_classes, mesh, AXIS)
        self._classes, self._mesh, self._lock = classes, mesh, threading.Lock()

    def count(self, rules: np.ndarray, prune: bool) -> tuple[np.ndarray, np.ndarray]:
        """`count_block` of any number of rules."""
        static, arrays = (self._classes, prune), self._arrays
        if self._mesh is None:
            # Even a single rule is padded to a whole step, so on a CPU a long table gets small
            # steps.
            step = int(np.clip(2**12 // len(arrays[1]), 1, 4)) if on_cpu() else block_rows()
            return map_rows(count_block, static, arrays, rules, step, in_order=True)
        # Collectives that two threads start at once can wait for each other for ever.
        with self._lock:
            return map_rows(
                count_block, static, arrays, rules, block_rows(), in_order=True, threads=False
            )


class RuleCounter:
    """Computes exact statistics of rules on an index, and caches them. It is thread-safe.

    `counts` are plain numbers of rows. In all else, a row counts as its weight over the mean weight.
    """

    def __init__(self, index: RowIndex, mesh: Mesh | None = None) -> None:
        self.index = index
        self._rows = PackedRows(index.atom_bits, index.word_classes, index.beliefs.shape[1], mesh)
        self._caches: dict[str, dict[bytes, np.ndarray]] = {}

    def forget(self) -> None:
        """Clears the cached results."""
        self._caches = {}

    def _cache_for(self, name: str) -> dict[bytes, np.ndarray]:
        if len(self._caches.get(name, ())) > _MOST_CACHED_RULES:
            # Replace the dictionary instead of clearing it, because another thread may be reading
            # it.
            self._caches[name] = {}
        return self._caches.setdefault(name, {})

    def _cached(
        self, name: str, compute: Callable[[np.ndarray], np.ndarray], rules: np.ndarray
    ) -> np.ndarray:
        """Applies `compute` to the rules that are not cached yet, and returns all the results."""
        if not len(rules):
            return compute(rules)
        cache, keys = self._cache_for(name), [rule.tobytes() for rule in rules]
        if new := [at for at, key in enumerate(keys) if key not in cache]:
            cache.update(zip([keys[at] for at in new], compute(rules[new]), strict=True))
        return np.array([cache[key] for key in keys])

    def lean(self, rules: np.ndarray) -> np.ndarray:
        """The rules without the atoms that remove no training row."""

        def compute(new: np.ndarray) -> np.ndarray:
            lean, counts = self._rows.count(new, prune=True)
            self._cache_for("counts").update(
                zip(map(np.ndarray.tobytes, lean), counts, strict=True)
            )
            return lean

        return self._cached("lean", compute, rules)

    def distinct_lean(self, rules: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The rules that are distinct once they are lean, and each given rule's position among them."""
        distinct, given = distinct_rules(rules)
        lean, merged = distinct_rules(self.lean(distinct))
        return lean, merged[given]

    def counts(self, rules: np.ndarray) -> np.ndarray:
        """Each rule's rows in each class, `[rules, classes]`; for regression, `[rules, 1]`."""
        counts = self._cached("counts", lambda new: self._rows.count(new, prune=False)[1], rules)
        return counts.astype(np.int64)

    def weighted_counts(self, rules: np.ndarray) -> np.ndarray:
        """The weight of each rule's rows in each class."""
        index = self.index
        if index.slot_weights is None:
            return self.counts(rules)
        arrays = index.atom_bits, index.targets, index.slot_weights, index.beliefs.shape[1]
        return self._cached("weights", functools.partial(class_weights_under, *arrays), rules)

    def group_counts(self, rules: np.ndarray) -> np.ndarray:
        """How many groups each rule's rows come from. The rows must have groups."""
        index, groups = self.index, self.index.design.groups
        assert groups is not None

        def count(new: np.ndarray) -> np.ndarray:
            covers = (index.positions.take(bits.covered(index.atom_bits, rule)) for rule in new)
            return np.array([np.count_nonzero(np.bincount(groups[rows])) for rows in covers], int)

        return self._cached("groups", count, rules)

    def summaries(self, rules: np.ndarray, classes: np.ndarray | None) -> Summary:
        """Of each rule's rows: whether they are of its entry in `classes`, or else their targets."""
        index = self.index
        if index.design.is_plain and classes is None:
            rows, means, variances = self.moments(rules).T
            return Summary.of_plain_rows(rows.astype(int), means, np.sqrt(variances), index.design)
        if index.design.is_plain:
            counts = self.counts(rules)
            hits = counts[np.arange(len(rules)), classes]
            return Summary.of_plain_shares(hits, counts.sum(axis=1), index.design)

        def compute(keyed: np.ndarray) -> np.ndarray:
            covers = (index.positions.take(bits.covered(index.atom_bits, r)) for r in keyed[:, :-1])
            wanted = None if classes is None else keyed[:, -1]
            return np.column_stack(summarise_each(covers, self._targets, index.design, wanted))

        keyed = np.column_stack([rules, np.zeros(len(rules), int) if classes is None else classes])
        rows, groups, *figures = self._cached("summaries", compute, keyed).T
        return Summary(rows.astype(int), groups.astype(int), *figures)

    @functools.cached_property
    def _targets(self) -> np.ndarray:
        """The targets in the order of the rows."""
        return self.index.targets[self.index.slots]

    @functools.cached_property
    def _target_means(self) -> DeviceMeans:
        powers = self.index.targets.astype(np.float64)[:, None] ** np.array([[1, 2]])
        return DeviceMeans(self.index.atom_bits, powers, self.index.slot_weights)

    def _moments_under(self, rules: np.ndarray) -> np.ndarray:
        index = self.index
        if on_cpu():
            return moments_under(index.atom_bits, index.targets, index.slot_weights, rules)
        rows, powers = self._target_means(rules)
        means, squares = powers.T
        variances = squares - np.square(means)
        return np.column_stack([rows, means, variances * (variances > _ROUNDING * squares)])

    def moments(self, rules: np.ndarray) -> np.ndarray:
        """The weight, mean and variance of each rule's targets, `[rules, 3]`, in float64."""
        return self._cached("moments", self._moments_under, rules)

    def outcomes(self, rules: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each rule's class shares or mean target, `[rules, outputs]`, and its weight."""
        if self.index.beliefs.shape[1] == 1:
            moments = self.moments(rules)
            return moments[:, 1:2], moments[:, 0]
        counts = self.weighted_counts(rules)
        return counts / counts.sum(axis=1, keepdims=True).clip(1e-300), counts.sum(axis=1)

    @functools.cached_property
    def _impurities(self) -> np.ndarray:
        chunks = np.array_split(self.index.beliefs, 1 + self.index.beliefs.size // 2**22)
        return np.concatenate([_impurity(chunk.astype(np.float64)) for chunk in chunks])

    @functools.cached_property
    def _belief_means(self) -> DeviceMeans:
        values = np.column_stack([self._impurities, self.index.beliefs])
        return DeviceMeans(self.index.atom_bits, values, self.index.slot_weights)

    def _mean_beliefs(self, rules: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each rule's mean impurity, and its mean belief, which is NaN if it has no rows."""
        if not on_cpu():
            rows, found = self._belief_means(rules)
            return found[:, 0], np.where(rows[:, None] > 0, found[:, 1:], np.nan)
        beliefs, weights = self.index.beliefs, self.index.slot_weights
        means = np.full((len(rules), beliefs.shape[1]), np.nan)
        impurities = np.zeros(len(rules))
        for at, rule in enumerate(rules.tolist()):
            if len(slots := bits.covered(self.index.atom_bits, rule)):
                shares = np.ones(len(slots)) if weights is None else weights.take(slots)
                shares /= shares.sum()
                means[at] = shares @ beliefs.take(slots, axis=0)
                impurities[at] = shares @ self._impurities.take(slots)
        return impurities, means

    def _beliefs_under(self, rules: np.ndarray) -> np.ndarray:
        """`[rules, 1 + outputs]`: each rule's leak and mean belief; NaN for a rule without rows."""
        impurities, means = self._mean_beliefs(rules)
        return np.column_stack([np.maximum(_impurity(means) - impurities, 0), means])

    def leaks(self, rules: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The leak and the mean belief, in float64, of the empty rule and then of each given rule."""
        with_empty = np.vstack([np.zeros((1, rules.shape[1]), rules.dtype), rules])
        found = self._cached("leak", self._beliefs_under, with_empty)
        return found[:, 0], found[:, 1:]

    def sufficiency(self, rules: np.ndarray) -> np.ndarray:
        """Each rule's sufficiency, from the covered rows' own beliefs."""
        leaks, _ = self.leaks(rules)
        return 1 - leaks[1:] / leaks[0] if leaks[0] > 1e-12 else np.ones(len(rules))
