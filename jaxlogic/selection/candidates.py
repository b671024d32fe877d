"""The atoms that one input may use, and the hard priors on each step of a rule."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from jaxlogic.functional import CountTable, Priors
from jaxlogic.nn.table import unpack_bytes


class Arena(NamedTuple):
    """All that a selector needs besides the input and its own weights.

    Attributes:
        table: The rows to count on.
        priors: The cost.
        usable: `[atoms]`, the atoms that rules may use. Never NULL.
        ranking: `[atoms]`, the atoms from the most telling to the least, for inputs on which more
            atoms hold than a selector considers.
        bias: `[atoms]`, added to the generator's logits.
    """

    table: CountTable
    priors: Priors
    usable: Any
    ranking: Any
    bias: Any


class Candidates(NamedTuple):
    """One input's choices. The first is NULL, and `allowed` is false for it.

    Attributes:
        allowed: Which of them hold and may be used.
        atoms: Their atom indices, rising; None stands for all atoms, which rows can then share.
    """

    allowed: jax.Array
    atoms: jax.Array | None

    def gather(self, per_atom: jax.Array) -> jax.Array:
        """The candidates' entries of an array with atoms first."""
        return per_atom if self.atoms is None else per_atom[self.atoms]

    def to_atoms(self, picks: jax.Array) -> jax.Array:
        """Atom indices from positions among the candidates."""
        return picks if self.atoms is None else self.atoms[picks]

    def to_picks(self, rule: jax.Array) -> jax.Array:
        """Undoes `to_atoms`."""
        return rule if self.atoms is None else jnp.argmax(rule[:, None] == self.atoms[None], axis=1)


def find_candidates(arena: Arena, truth: jax.Array, limit: int | None) -> Candidates:
    """The candidates of one row of packed truths: all atoms, or the `limit` most telling."""
    holds = unpack_bytes(truth) & arena.usable
    if limit is None:
        return Candidates(holds, None)
    seen = jnp.cumsum(holds[arena.ranking], dtype=jnp.int32)
    wanted = jnp.arange(1, limit)
    last = len(seen)  # Sorts the unused places behind the atoms.
    found = jnp.sort(
        jnp.where(wanted <= seen[-1], arena.ranking[jnp.searchsorted(seen, wanted)], last)
    )
    atoms = jnp.concatenate([jnp.zeros(1, jnp.int32), found % last])
    return Candidates(atoms > 0, atoms)


def open_choices(
    allowed: jax.Array, sizes: jax.Array, picks: jax.Array, position: jax.Array, allow_empty: bool
) -> jax.Array:
    """Which candidates may come next: none twice, none too long, and after NULL only NULL.

    Args:
        allowed: From `Candidates`.
        sizes: The length that each candidate takes.
        picks: The rule so far, as positions among the candidates, padded with 0.
        position: How many have been picked.
        allow_empty: Whether NULL may come first while there is another choice.
    """
    places = jnp.arange(len(allowed))
    ended = (position > 0) & (picks[position - 1] == 0)
    fresh = (places[:, None] != picks[None, :]).all(axis=1)
    fits = sizes <= len(picks) - sizes[picks].sum()
    atoms = allowed & fresh & fits & ~ended
    return atoms | ((places == 0) & (allow_empty | (position > 0) | ~atoms.any()))
