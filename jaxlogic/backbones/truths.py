"""The default table backbone, which reads the truths of the atoms."""

from dataclasses import dataclass, replace
from typing import Any, TypeVar

import jax
import numpy as np

from jaxlogic.atoms.atom import IN, MISSING, NOT_IN, PRESENT
from jaxlogic.atoms.pool import AtomPool
from jaxlogic.data.table import Name, Table
from jaxlogic.nn.backbone_network import TruthConfig
from jaxlogic.nn.table_network import RampConfig

Truth = TypeVar("Truth", np.ndarray, jax.Array)
_MIRRORS = {"<": ">=", "!=": "=", NOT_IN: IN, PRESENT: MISSING}


def input_chains(pool: AtomPool) -> list[list[int]]:
    """The atoms that a backbone needs, without their opposites, as chains.

    In a chain, each atom implies those before it: it is one column's rising thresholds. Any other
    atom is a chain of its own.
    """
    thresholds: dict[Name | None, list[int]] = {}
    singles = []
    for at in np.flatnonzero(pool.tabular).tolist():
        atom = pool[at]
        op, _ = atom.bound or (atom.op, None)
        if op == ">=":
            thresholds.setdefault(atom.column, []).append(at)
        elif not atom.bound and (
            op not in _MIRRORS or replace(atom, op=_MIRRORS[op]) not in pool.places
        ):
            singles.append([at])

    def height(at: int) -> Any:
        return -len(pool[at].value) if pool[at].bound else pool[at].value

    return [sorted(chain, key=height) for chain in thresholds.values()] + singles


@dataclass(frozen=True)
class TruthFeaturizer:
    """Feeds the first atoms' packed truths to a network."""

    config: TruthConfig | RampConfig

    @property
    def atoms(self) -> int:
        """How many atoms the network has inputs for."""
        return self.config.atoms

    def select(self, truth: Truth) -> Truth:
        """A view of the bytes that the network reads."""
        return truth[:, : self.atoms // 8]

    def __call__(self, table: Table, truth: np.ndarray) -> np.ndarray:
        return self.select(truth)
