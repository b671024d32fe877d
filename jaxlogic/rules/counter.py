"""The final count: each distinct rule made lean, and counted on all training rows."""

import contextlib
import threading
from collections import defaultdict
from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from jax.sharding import Mesh
from jaxtyping import Array, Int
from scipy.special import entr

from jaxlogic.atoms import bits
from jaxlogic.data.design import Summary, summarise_each
from jaxlogic.data.targets import Target
from jaxlogic.functional.coverage import count_by_class, make_lean
from jaxlogic.rules.index import RowIndex
from jaxlogic.runtime import AXIS, WIDE_STEP, map_rows, on_cpu, place

_MOST_CACHED_RULES = 200_000  # This bounds the memory of a long stream.


def distinct_rules(rules: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The distinct rules, whatever the order of their atoms, and each row's position among them."""
    last = np.iinfo(rules.dtype).max
    ordered = np.sort(np.where(rules == 0, last, rules), axis=1) % last
    if len(rules) == 1:
        return ordered, np.zeros(1, np.intp)
    order = np.lexsort(ordered.T[::-1])  # Several times faster than `np.unique` along an axis.
    is_new = np.diff(ordered[order], axis=0, prepend=-1).any(axis=1)
    return ordered[order[is_new]], (is_new.cumsum() - 1)[np.argsort(order)]


def _impurity(beliefs: np.ndarray) -> np.ndarray:
    """Entropy, or minus the square. Sufficiency is a share of the variance under any loss."""
    return -np.square(beliefs[..., 0]) if beliefs.shape[-1] == 1 else entr(beliefs).sum(axis=-1)


def count_rules(
    classes: int, makes_lean: bool, packed: tuple[Array, Array], rules: Int[Array, "rules length"]
) -> tuple[Int[Array, "rules length"], Int[Array, "rules classes"]]:
    """The rules, made lean if that is asked for, and their rows by class.

    `packed` holds an index's `atom_bits` and `word_classes`.
    """
    atom_bits, word_classes = packed
    counts = count_by_class(atom_bits, rules, word_classes, classes)
    return make_lean(atom_bits, rules) if makes_lean else rules, counts


class RuleCounter:
    """Computes exact statistics of rules on an index, and caches them. It is thread-safe.

    `counts` are plain numbers of rows. They are taken on a device, or on a mesh over which the rows are
    split. All else is summed in float64 over each rule's rows, where a row counts as its weight over the
    mean weight.
    """

    def __init__(self, index: RowIndex, target: Target, mesh: Mesh | None) -> None:
        self.index, self._target, self._mesh = index, target, mesh
        self._caches: dict[str, dict[bytes, np.ndarray]] = defaultdict(dict)
        # Collectives that two threads start at once can wait for each other for ever.
        self._lock = threading.Lock() if mesh else contextlib.nullcontext()

    def forget(self) -> None:
        """Clears the cached results."""
        self._caches.clear()

    def _cached(
        self, name: str, compute: Callable[[np.ndarray], Any], rules: np.ndarray
    ) -> np.ndarray:
        """Applies `compute` to the rules that are not cached yet, and returns all the results."""
        if not len(rules):  # The empty rule gives the shape.
            return self._cached(name, compute, np.zeros((1, rules.shape[1]), rules.dtype))[:0]
        if len(self._caches[name]) > _MOST_CACHED_RULES:
            self._caches[name] = {}  # It is not cleared, because another thread may be reading it.
        cache, keys = self._caches[name], [rule.tobytes() for rule in rules]
        if new := [at for at, key in enumerate(keys) if key not in cache]:
            cache.update(zip([keys[at] for at in new], compute(rules[new]), strict=True))
        return np.array([cache[key] for key in keys])

    def _measured(
        self, name: str, measure: Callable[[np.ndarray], Any], rules: np.ndarray
    ) -> np.ndarray:
        """Applies `measure` to the slots that each rule covers."""
        atom_bits = self.index.atom_bits
        return self._cached(
            name, lambda new: [measure(bits.covered(atom_bits, r)) for r in new], rules
        )

    @cached_property
    def _packed(self) -> tuple[Array, Array]:
        atom_bits, classes, mesh = self.index.atom_bits, self.index.word_classes, self._mesh
        if spare := mesh and -len(classes) % mesh.size:
            atom_bits, classes = (
                np.pad(atom_bits, [(0, 0), (0, spare)]),
                np.pad(classes, (0, spare)),
            )
        return place(atom_bits, mesh, None, AXIS), place(classes, mesh, AXIS)

    def _count(self, rules: np.ndarray, makes_lean: bool) -> tuple[np.ndarray, np.ndarray]:
        # Even a single rule is padded to a whole step, so on a CPU a long table gets small steps.
        step = int(np.clip(2**12 // len(self.index.word_strata), 1, 4))
        step, static = (
            step if on_cpu() and not self._mesh else WIDE_STEP,
            (self._target.outputs, makes_lean),
        )
        with self._lock:
            return map_rows(
                count_rules,
                self._packed,
                rules,
                step,
                static,
                in_order=True,
                threads=not self._mesh,
            )

    def distinct_lean(self, rules: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """`distinct_rules`, after the atoms that remove no training row are dropped."""

        def lean_and_counted(new: np.ndarray) -> np.ndarray:
            lean, counts = self._count(new, makes_lean=True)
            self._caches["counts"].update(zip(map(np.ndarray.tobytes, lean), counts, strict=True))
            return lean

        distinct, given = distinct_rules(rules)
        lean, merged = distinct_rules(self._cached("lean", lean_and_counted, distinct))
        return lean, merged[given]

    def counts(self, rules: np.ndarray) -> np.ndarray:
        """Each rule's rows in each class, `[rules, classes]`; for regression, `[rules, 1]`."""
        return self._cached("counts", lambda new: self._count(new, False)[1], rules).astype(
            np.int64
        )

    def group_counts(self, rules: np.ndarray) -> np.ndarray:
        """How many groups each rule's rows come from. The rows must have groups."""
        groups, positions = self.index.design.groups, self.index.positions
        assert groups is not None
        return self._measured(
            "groups", lambda slots: len(pd.unique(groups[positions[slots]])), rules
        )

    def outcomes(self, rules: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each rule's class shares or mean target, `[rules, outputs]`, and its weight; zeros without rows."""
        index, target = self.index, self._target
        if target.classes and not index.design.is_weighted:
            counts = self.counts(rules)
            return counts / counts.sum(axis=1, keepdims=True).clip(1), counts.sum(axis=1)

        def measure(slots: np.ndarray) -> np.ndarray:
            if not len(weights := index.slot_weights.take(slots)):
                return np.zeros(target.outputs + 1)
            return np.append(target.mean_outcome(index.targets.take(slots), weights), weights.sum())

        found = self._measured("outcomes", measure, rules)
        return found[:, :-1], found[:, -1]

    def summaries(self, rules: np.ndarray, decisions: np.ndarray) -> Summary:
        """Of each rule's rows: whether they are of the class that it decides for, or else their targets."""
        index, has_classes = self.index, bool(self._target.classes)
        if has_classes and index.design.is_plain:
            shares, rows = self.outcomes(rules)
            shares = shares[np.arange(len(rules)), decisions]
            return Summary.of_plain_rows(rows, shares, np.sqrt(shares * (1 - shares)), index.design)

        def compute(keyed: np.ndarray) -> np.ndarray:
            covers = (index.positions.take(bits.covered(index.atom_bits, r)) for r in keyed[:, :-1])
            classes = keyed[:, -1] if has_classes else None
            return np.column_stack(summarise_each(covers, index.row_targets, index.design, classes))

        rows, groups, *figures = self._cached(
            "summaries", compute, np.column_stack([rules, decisions])
        ).T
        return Summary(rows.astype(int), groups.astype(int), *figures)

    @cached_property
    def _impurities(self) -> np.ndarray:
        chunks = np.array_split(self.index.beliefs, 1 + self.index.beliefs.size // 2**22)
        return np.concatenate([_impurity(chunk.astype(np.float64)) for chunk in chunks])

    def leaks(self, rules: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The leak and the mean belief of the empty rule and then of each given rule; NaN without rows."""

        def measure(slots: np.ndarray) -> np.ndarray:
            if not len(weights := self.index.slot_weights.take(slots)):
                return np.full(self._target.outputs + 1, np.nan)
            shares = weights / weights.sum()
            belief = shares @ self.index.beliefs.take(slots, axis=0)
            return np.append(
                max(_impurity(belief) - shares @ self._impurities.take(slots), 0), belief
            )

        found = self._measured(
            "leaks", measure, np.vstack([np.zeros(rules.shape[1], rules.dtype), rules])
        )
        return found[:, 0], found[:, 1:]
