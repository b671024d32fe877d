"""A model's hard and soft priors, from its settings and its steering, as selectors take them."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np

from jaxlogic.atoms.atom import FIXED
from jaxlogic.atoms.matching import interpret, select
from jaxlogic.atoms.pool import AtomPool
from jaxlogic.config import Settings
from jaxlogic.data.schema import Schema
from jaxlogic.functional import CountTable, Priors
from jaxlogic.selection.candidates import Arena
from jaxlogic.training.relevance import Relevance
from jaxlogic.training.steering import Steering

# The generator never learned a steered cost. Its logits move too, or it would offer nothing else.
_LOGITS_PER_COST = 40.0


@dataclass(frozen=True)
class Tuning:
    """The numbers that a fit adapts to its data."""

    min_support: int
    beta: float
    pseudo_rows: float
    max_candidates: int
    class_weights: tuple[float, ...] | None


def usable_atoms(pool: AtomPool, schema: Schema, settings: Settings) -> np.ndarray:
    """Marks the atoms that the hard priors leave to rules."""
    own = settings.atoms
    usable = pool.where(lambda atom: atom.op == FIXED or not own.rules)
    if own.allowed:
        allowed = select(own.allowed, pool, schema)
        usable &= ~pool.where(lambda atom: not atom.terms and not allowed[pool.places[atom]])
    return usable & ~select(own.banned, pool, schema)


def preference_costs(pool: AtomPool, schema: Schema, settings: Settings) -> np.ndarray:
    """The cost of each atom under `prior.prefer` and `prior.discourage`."""
    prior = settings.prior
    signs = select(prior.discourage, pool, schema) * 1.0 - select(prior.prefer, pool, schema)
    return (prior.preference * signs).astype(np.float32)


def make_arena(
    table: CountTable,
    pool: AtomPool,
    schema: Schema,
    relevance: Relevance,
    settings: Settings,
    tuning: Tuning,
    steering: Steering,
    soft_prior: Callable[..., Any] | None,
) -> Arena:
    """Gathers what selectors need, on the device."""
    prior = settings.prior
    usable = usable_atoms(pool, schema, settings) & ~steering.banned_atoms(pool, schema)
    usable &= ~select(steering.hidden, pool, schema)
    steered = np.zeros(pool.width, np.float32)
    for name, cost in steering.discouraged:
        steered += np.float32(cost) * interpret(name, pool, schema).atoms
    costs = (steered + preference_costs(pool, schema, settings))[:, None]
    # A fixed rule fills the whole length, so that nothing is added to it or pruned from it.
    sizes = np.where(pool.where(lambda atom: atom.op == FIXED), settings.max_length, pool.sizes)
    outputs = relevance.idleness.shape[1]
    balance = (0.7 if outputs > 2 else 0.3) if prior.balance == "auto" else prior.balance
    priors = Priors(
        gamma=np.float32(prior.gamma),
        length_cost=np.float32(prior.length_cost),
        support_bonus=np.float32(prior.support_bonus),
        pseudo_rows=np.float32(tuning.pseudo_rows),
        beta=np.float32(tuning.beta),
        min_support=np.float32(tuning.min_support),
        balance=np.float32(balance),
        dissent_cost=np.float32(prior.dissent_cost),
        class_weights=tuning.class_weights and np.array(tuning.class_weights, np.float32),
        atom_costs=prior.idle_word_cost * relevance.idleness + costs,
        atom_sizes=sizes.astype(np.int32),
        soft_prior=soft_prior and jax.tree_util.Partial(soft_prior),
    )
    return jax.device_put(
        Arena(table, priors, usable, relevance.ranking, -_LOGITS_PER_COST * steered)
    )
