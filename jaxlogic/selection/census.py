"""The final count: each distinct rule made lean, and counted on all training rows."""

import functools
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np
from scipy.special import entr

from jaxlogic.functional import count_by_class, make_lean
from jaxlogic.nn.blocks import block_rows, map_blocks
from jaxlogic.selection.index import RowIndex

_REMEMBERED = 200_000  # Rules for each kind of result, which bounds the memory of a long stream.


def distinct_rules(rules: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The distinct rules, whatever the order of their atoms, and each row's position among them."""
    last = np.iinfo(rules.dtype).max
    ordered = np.sort(np.where(rules == 0, last, rules), axis=1) % last
    distinct, inverse = np.unique(ordered, axis=0, return_inverse=True)
    return distinct, inverse.ravel()


def _impurity(beliefs: np.ndarray) -> np.ndarray:
    """`functional.statistics.impurity` in float64."""
    return -np.square(beliefs[..., 0]) if beliefs.shape[-1] == 1 else entr(beliefs).sum(axis=-1)


class Census:
    """Exact figures of rules on the rows of an index. Threads may share one."""

    def __init__(self, index: RowIndex) -> None:
        self.index = index
        self._atom_bits = jnp.asarray(index.atom_bits)
        self._word_strata = jnp.asarray(index.word_strata)
        self._block = int(np.clip(2**18 // len(index.word_strata), 1, block_rows()))
        self._memory: dict[str, dict[bytes, np.ndarray]] = {}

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

    def _in_blocks(self, function: Callable[[Any], Any]) -> Callable[[np.ndarray], np.ndarray]:
        return lambda rules: map_blocks(function, rules, self._block)

    def lean(self, rules: np.ndarray) -> np.ndarray:
        """The rules without the atoms that remove no training row."""
        return self._once(
            "lean", self._in_blocks(functools.partial(make_lean, self._atom_bits)), rules
        )

    def counts(self, rules: np.ndarray) -> np.ndarray:
        """Each rule's rows in each class, `[rules, classes]`; for regression, `[rules, 1]`."""
        outputs = self.index.beliefs.shape[1]

        def count(block: Any) -> Any:
            strata = self._word_strata if outputs > 1 else jnp.zeros_like(self._word_strata)
            return count_by_class(self._atom_bits, block, strata, outputs)

        return self._once("counts", self._in_blocks(count), rules).astype(np.int64)

    @functools.cached_property
    def _impurities(self) -> np.ndarray:
        chunks = np.array_split(self.index.beliefs, 1 + self.index.beliefs.size // 2**22)
        return np.concatenate([_impurity(chunk.astype(np.float64)) for chunk in chunks])

    def _leak(self, rule: np.ndarray) -> float:
        slots = self.index.covered(rule)
        if not len(slots):
            return np.nan
        mean = np.ones(len(slots)) @ self.index.beliefs.take(slots, axis=0) / len(slots)
        return max(float(_impurity(mean) - self._impurities.take(slots).mean()), 0.0)

    def sufficiency(self, rules: np.ndarray) -> np.ndarray:
        """Each rule's sufficiency, from the covered rows' own beliefs in float64."""
        with_empty = np.vstack([np.zeros((1, rules.shape[1]), rules.dtype), rules])
        leaks = self._once("leak", lambda new: np.array([*map(self._leak, new)]), with_empty)
        return 1 - leaks[1:] / leaks[0] if leaks[0] > 1e-12 else np.ones(len(rules))
