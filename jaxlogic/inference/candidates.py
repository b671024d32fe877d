"""The atoms that one input may use, and the hard priors on each step of a rule."""

import functools
import operator
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, UInt8

from jaxlogic.functional import CountTable, Priors
from jaxlogic.functional.priors import points_wrong
from jaxlogic.nn.layers import unpack_bytes


class SelectionContext(NamedTuple):
    """All that a selector needs besides the input and its own weights.

    Attributes:
        table: The rows to count on.
        priors: The cost.
        usable: The atoms that rules may use. Never atom 0.
        ranking: The atoms from the most telling to the least, for inputs on which more atoms hold
            than a selector considers.
        bias: Added to the generator's logits.
    """

    table: CountTable
    priors: Priors
    usable: Bool[Array, " atoms"]
    ranking: Int[Array, " atoms"]
    bias: Float[Array, " atoms"]

    def with_priors(self, **numbers: float) -> "SelectionContext":
        """The context with some numbers of its cost replaced."""
        changed = {name: jax.device_put(np.float32(n)) for name, n in numbers.items()}
        return self._replace(priors=self.priors._replace(**changed))


class Candidates(NamedTuple):
    """One input's choices. The first is atom 0, which ends a rule; `allowed` is false for it.

    A *pick* is a position among the candidates.

    Attributes:
        allowed: Which of them hold and may be used.
        atoms: Their atom indices, rising; None stands for all atoms, which rows can then share.
    """

    allowed: Bool[Array, " candidates"]
    atoms: Int[Array, " candidates"] | None

    def gather(self, per_atom: Array) -> Array:
        """The candidates' entries of an array with atoms first."""
        return per_atom if self.atoms is None else per_atom[self.atoms]

    def to_atoms(self, picks: Array) -> Array:
        """Atom indices from picks."""
        return picks if self.atoms is None else self.atoms[picks]

    def to_picks(self, rule: Int[Array, " length"]) -> Int[Array, " length"]:
        """Undoes `to_atoms`."""
        return rule if self.atoms is None else jnp.argmax(rule[:, None] == self.atoms[None], axis=1)


def find_candidates(
    context: SelectionContext,
    truth: UInt8[Array, " bytes"],
    limit: int | None,
    belief: Array | None = None,
) -> Candidates:
    """The candidates of one row of packed truths: all atoms, or the `limit` most telling."""
    holds = unpack_bytes(truth) & context.usable
    if belief is not None and context.priors.atom_directions is not None:
        holds &= ~points_wrong(context.priors, belief, jnp.arange(len(holds)))
    if limit is None:
        return Candidates(holds, None)
    seen = jnp.cumsum(holds[context.ranking], dtype=jnp.int32)
    wanted = jnp.arange(1, limit)
    # Where too few atoms hold, the spare places get an index past all atoms, so they sort last.
    spare = len(holds)
    found = context.ranking[jnp.searchsorted(seen, wanted)]
    found = jnp.sort(jnp.where(wanted <= seen[-1], found, spare))
    atoms = jnp.concatenate([jnp.zeros(1, jnp.int32), jnp.where(found == spare, 0, found)])
    return Candidates(atoms > 0, atoms)


def open_choices(
    allowed: Bool[Array, " candidates"],
    sizes: Int[Array, " candidates"],
    picks: Int[Array, " length"],
    position: Int[Array, ""],
    allow_empty: bool,
) -> Bool[Array, " candidates"]:
    """Which candidates may come next: none twice, none too long, and after atom 0 only atom 0.

    Args:
        allowed: From `Candidates`.
        sizes: The length that each candidate takes.
        picks: The rule so far, padded with 0.
        position: How many have been picked.
        allow_empty: Whether atom 0 may come first while there is another choice.
    """
    places, length = jnp.arange(len(allowed)), len(picks)
    # Atom 0 ends a rule by taking all its room. With one sum here and a plain chain of comparisons
    # below, XLA vectorises the mask, which is otherwise a third of a prediction.
    ends = (picks == 0) & (jnp.arange(length) < position)
    room = length - jnp.where(ends, length, sizes[picks]).sum()
    fresh = functools.reduce(operator.and_, (places != pick for pick in picks))
    atoms = allowed & fresh & (sizes <= room)
    return atoms | ((places == 0) & (allow_empty | (position > 0) | ~atoms.any()))
