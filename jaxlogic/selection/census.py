"""The final count: each distinct rule made lean, and counted on all training rows."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from jax.sharding import Mesh
from scipy.special import entr

from jaxlogic.atoms import bits
from jaxlogic.selection.index import RowIndex
from jaxlogic.selection.shards import Shards

_REMEMBERED = 200_000  # Rules for each kind of result, which bounds the memory of a long stream.


def distinct_rules(rules: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The distinct rules, whatever the order of their atoms, and each row's position among them."""
    last = np.iinfo(rules.dtype).max
    ordered = np.sort(np.where(rules == 0, last, rules), axis=1) % last
    if len(rules) == 1:  # `unique` is slow to start, which a single row would notice.
        return ordered, np.zeros(1, np.intp)
    distinct, inverse = np.unique(ordered, axis=0, return_inverse=True)
    return distinct, inverse.ravel()


def moments_under(atom_bits: np.ndarray, values: np.ndarray, rules: np.ndarray) -> np.ndarray:
    """The number, mean and variance of the values under each rule; zeros where there are none."""
    moments = np.zeros((len(rules), 3))
    for line, rule in zip(moments, rules, strict=True):
        if len(covered := values.take(bits.covered(atom_bits, rule))):
            line[:] = len(covered), covered.mean(), covered.var()
    return moments


def _impurity(beliefs: np.ndarray) -> np.ndarray:
    """`functional.statistics.impurity` in float64."""
    return -np.square(beliefs[..., 0]) if beliefs.shape[-1] == 1 else entr(beliefs).sum(axis=-1)


class Census:
    """Exact figures of rules on the rows of an index. Threads may share one."""

    def __init__(self, index: RowIndex, mesh: Mesh | None = None) -> None:
        self.index, outputs = index, index.beliefs.shape[1]
        self._shards = Shards(index.atom_bits, index.word_strata * (outputs > 1), outputs, mesh)
        self._memory: dict[str, dict[bytes, np.ndarray]] = {}

    def forget(self) -> None:
        """Drops the remembered results."""
        self._memory = {}

    def _once(
        self, name: str, compute: Callable[[np.ndarray], Any], rules: np.ndarray
    ) -> np.ndarray:
        """Computes a result for the rules that are new, and recalls it for the others."""
        if len(self._memory.get(name, ())) > _REMEMBERED:
            self._memory[name] = {}  # Not cleared: another thread may still be reading it.
        memory = self._memory.setdefault(name, {})
        keys = [rule.tobytes() for rule in rules]
        new = [at for at, key in enumerate(keys) if key not in memory]
        if new or not keys:
            results = compute(rules[new])
            if not keys:
                return results
            memory.update(zip([keys[at] for at in new], results, strict=True))
        return np.array([memory[key] for key in keys])

    def lean(self, rules: np.ndarray) -> np.ndarray:
        """The rules without the atoms that remove no training row."""
        return self._once("lean", self._shards.lean, rules)

    def counts(self, rules: np.ndarray) -> np.ndarray:
        """Each rule's rows in each class, `[rules, classes]`; for regression, `[rules, 1]`."""
        return self._once("counts", self._shards.counts, rules).astype(np.int64)

    def moments(self, rules: np.ndarray) -> np.ndarray:
        """The number, mean and variance of each rule's targets, `[rules, 3]`, in float64."""
        index = self.index
        return self._once(
            "moments", functools.partial(moments_under, index.atom_bits, index.targets), rules
        )

    @functools.cached_property
    def _impurities(self) -> np.ndarray:
        chunks = np.array_split(self.index.beliefs, 1 + self.index.beliefs.size // 2**22)
        return np.concatenate([_impurity(chunk.astype(np.float64)) for chunk in chunks])

    def _leak(self, rule: np.ndarray) -> float:
        slots = bits.covered(self.index.atom_bits, rule)
        if not len(slots):
            return np.nan
        mean = np.ones(len(slots)) @ self.index.beliefs.take(slots, axis=0) / len(slots)
        return max(float(_impurity(mean) - self._impurities.take(slots).mean()), 0.0)

    def sufficiency(self, rules: np.ndarray) -> np.ndarray:
        """Each rule's sufficiency, from the covered rows' own beliefs in float64."""
        with_empty = np.vstack([np.zeros((1, rules.shape[1]), rules.dtype), rules])
        leaks = self._once("leak", lambda new: np.array([*map(self._leak, new)]), with_empty)
        return 1 - leaks[1:] / leaks[0] if leaks[0] > 1e-12 else np.ones(len(rules))
