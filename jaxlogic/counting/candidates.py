"""The atoms that one input may use in its rule."""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Bool, Int, UInt8

from jaxlogic.counting.context import SelectionContext
from jaxlogic.functional.priors import points_wrong
from jaxlogic.nn.layers import unpack_bytes


class Candidates(NamedTuple):
    """One input's choices. The first is atom 0, which ends a rule; `allowed` is false for it.

    Attributes:
        allowed: Which of them hold and may be used.
        atoms: Their atom indices in ascending order. None means that every atom is a candidate, so
            that all rows can share the same per-atom arrays.
    """

    allowed: Bool[Array, " candidates"]
    atoms: Int[Array, " candidates"] | None

    def gather(self, per_atom: Array) -> Array:
        """Selects the candidates' entries from an array whose first axis is the atoms."""
        return per_atom if self.atoms is None else per_atom[self.atoms]

    def scatter(self, values: Array, atoms: int, others: float) -> Array:
        """`[steps, candidates]` values as `[steps, atoms]`, with `others` for all other atoms."""
        if self.atoms is None:
            return values[:, :atoms]
        # Padding entries also hold atom 0. They get an out-of-range index, so the scatter drops
        # them.
        places = jnp.where(self.allowed.at[0].set(True), self.atoms, atoms)
        return jnp.full((len(values), atoms), others).at[:, places].set(values, mode="drop")

    def to_atoms(self, positions: Array) -> Array:
        """The atom indices of these positions among the candidates."""
        return positions if self.atoms is None else self.atoms[positions]

    def to_positions(self, rule: Int[Array, " length"]) -> Int[Array, " length"]:
        """Undoes `to_atoms`."""
        return rule if self.atoms is None else jnp.argmax(rule[:, None] == self.atoms[None], axis=1)


def find_candidates(
    context: SelectionContext,
    truth: UInt8[Array, " bytes"],
    limit: int | None,
    belief: Array | None = None,
) -> Candidates:
    """The candidates of one row of packed truths: all atoms, or the `limit` that rank highest."""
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
