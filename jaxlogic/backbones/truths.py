"""The default table backbone, which reads the truths of the atoms."""

from dataclasses import dataclass, replace
from typing import TypeVar

import jax
import numpy as np

from jaxlogic.atoms.atom import IN, MISSING, NOT_IN, PRESENT
from jaxlogic.atoms.directions import BOTH_WAYS
from jaxlogic.atoms.pool import AtomPool
from jaxlogic.config import BackboneSettings
from jaxlogic.data.table import Name, Table
from jaxlogic.nn.backbone_network import TruthConfig
from jaxlogic.nn.table_network import RampConfig
from jaxlogic.nn.weights import Weights

Truth = TypeVar("Truth", np.ndarray, jax.Array)
# In a chain of fewer thresholds than this, each is also a separate input of the network.
_SHORT_CHAIN = 4
_OPPOSITE_OPS = {"<": ">=", "!=": "=", NOT_IN: IN, PRESENT: MISSING}


def input_chains(pool: AtomPool) -> list[list[int]]:
    """The atoms that a backbone needs, without their opposites, as chains.

    In a chain, each atom implies those before it: it is one column's rising thresholds. Any other
    atom is a chain of its own.
    """
    thresholds: dict[Name | None, list[int]] = {}
    singles = []
    for at in np.flatnonzero(pool.tabular & (pool.directions != BOTH_WAYS)).tolist():
        atom = pool[at]
        op, _ = atom.bound or (atom.op, None)
        if op == ">=":
            thresholds.setdefault(atom.column, []).append(at)
        elif not atom.bound and (
            op not in _OPPOSITE_OPS or replace(atom, op=_OPPOSITE_OPS[op]) not in pool.places
        ):
            singles.append([at])

    def threshold_order(at: int) -> float | str:
        return -len(pool[at].value) if pool[at].bound else pool[at].value

    return [sorted(chain, key=threshold_order) for chain in thresholds.values()] + singles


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


def ramp_part(
    pool: AtomPool, atoms: int, settings: BackboneSettings, sharp: bool
) -> tuple[TruthFeaturizer, Weights]:
    """A `RampNetwork` on the first atoms, and its constants. `steps` still needs `quantile_steps`.

    If `sharp`, every threshold is also a separate input. That is slower, but helps with numeric
    targets.
    """
    free: list[list[int]] = []
    signs = np.zeros(atoms, np.float32)
    for chain in input_chains(pool):
        signs[chain] = pool.directions[chain]
        free += [] if signs[chain[0]] else [chain]
    columns = sum(
        column.kind in ("number", "date") or column.ordered for column in pool.schema.columns
    )
    chains = pool.room(columns, 8, 1 / 16) if pool.is_padded else max(columns, 1)
    steps = np.zeros((atoms, chains), np.float32)
    for column, chain in enumerate(chain for chain in free if len(chain) > 1):
        steps[chain, column] = 1
    listed = [at for chain in free if sharp or len(chain) < _SHORT_CHAIN for at in chain]
    # The padding is atom 0, which the network ignores.
    singles = np.zeros(pool.room(len(listed), 32, 1 / 2 if sharp else 1 / 4), np.int32)
    singles[: len(listed)] = listed
    config = RampConfig(
        atoms=atoms,
        singles=len(singles),
        chains=steps.shape[1],
        ramps=settings.ramps,
        width=settings.width,
        depth=settings.depth,
        dropout=settings.dropout,
        has_trend=bool(signs.any()),
        is_padded=pool.is_padded,
    )
    weights = {"reads": pool.tabular[:atoms].astype(np.float32), "steps": steps, "singles": singles}
    return TruthFeaturizer(config), weights | ({"signs": signs} if config.has_trend else {})


def quantile_steps(chains: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """For each threshold of each chain, the share of the rows between the middles of its two bins."""
    steps = np.zeros_like(chains)
    for column, members in enumerate(chains.T):
        chain = np.flatnonzero(members)[np.argsort(-shares[members > 0], kind="stable")]
        edges = np.concatenate([[1], shares[chain], [0]])
        steps[chain, column] = (edges[:-2] - edges[2:]) / 2
    return steps
