"""The view of a rule that a user's soft prior is given."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from jaxlogic.atoms.atom import Atom
from jaxlogic.atoms.matching import select
from jaxlogic.atoms.pool import AtomPool
from jaxlogic.data.targets import Target
from jaxlogic.errors import InputError
from jaxlogic.functional import RuleStats


class RuleView:
    """One rule under `jit`. Its figures are JAX values, and carry gradients in training.

    Attributes:
        atoms: All atoms of the model, in the order of `total`.
        support: The training rows that the rule covers, as the selector's sample estimates them.
        outcome: Their class shares, or their mean target in standard deviations.
    """

    def __init__(
        self, bound: "BoundPrior", total: Callable[[jax.Array], jax.Array], stats: RuleStats
    ) -> None:
        self._bound, self._total = bound, total
        self.atoms: tuple[Atom, ...] = bound.pool.atoms[1:]
        self.support, self.outcome = stats.rows, stats.outcome
        if (target := bound.target).deviance.is_for_amounts:
            self.outcome = (stats.outcome - target.centre) * (target.unit / target.scale)

    @property
    def length(self) -> jax.Array:
        """The number of simple atoms in the rule."""
        return self._total(jnp.asarray(self._bound.pool.sizes, jnp.float32))

    def uses(self, *names: str) -> jax.Array:
        """How many of the rule's atoms fall under these columns, words or atoms."""
        marks = select(names, self._bound.pool)
        return self._total(jnp.asarray(marks, jnp.float32))

    def total(self, values: Sequence[float] | np.ndarray) -> jax.Array:
        """Sums one number for each of `atoms` over the rule's atoms."""
        return self._total(jnp.asarray(self._bound.pool.per_atom([0, *values], np.float32)))


SoftPrior = Callable[[RuleView], ArrayLike]


@dataclass(frozen=True)
class BoundPrior:
    """A user's function of a `RuleView`, in the form that `Priors.soft_prior` takes."""

    function: SoftPrior
    pool: AtomPool
    target: Target

    # Contexts of one model are equal, and so share their compiled programs.
    def __hash__(self) -> int:
        return id(self.pool)

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, BoundPrior)
            and other.function is self.function
            and other.pool is self.pool
        )

    def __call__(self, total: Callable[[jax.Array], jax.Array], stats: RuleStats) -> jax.Array:
        cost = jnp.asarray(self.function(RuleView(self, total, stats)), jnp.float32)
        if cost.shape:
            raise InputError(
                f"A soft prior must return one number, not shape {cost.shape}. Sum it."
            )
        return cost
