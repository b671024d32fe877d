"""A model's hard and soft priors, from its settings and its steering, as selectors take them."""

import jax
import numpy as np

from jaxlogic.atoms.atom import AT_LEAST, CONTAINS, FIXED, IN, NOT_IN, TWICE
from jaxlogic.atoms.matching import interpret, select
from jaxlogic.atoms.pool import AtomPool
from jaxlogic.config import Settings
from jaxlogic.functional import CountTable, Priors
from jaxlogic.inference.candidates import SelectionContext
from jaxlogic.inference.fitted import Fitted
from jaxlogic.inference.soft_prior import BoundPrior

# The generator never learned a steered cost. Its logits move too, or it would offer nothing else.
_LOGITS_PER_COST = 40.0
_TELLING = 0.4  # The idleness below which a word argues for a class.


def usable_atoms(pool: AtomPool, settings: Settings) -> np.ndarray:
    """Marks the atoms that the hard priors leave to rules."""
    own = settings.atoms
    usable = pool.where(lambda atom: atom.op == FIXED or not own.rules)
    if own.allowed:
        allowed = select(own.allowed, pool)
        usable &= ~pool.where(lambda atom: not atom.terms and not allowed[pool.places[atom]])
    return usable & ~select(own.banned, pool)


def open_atoms(fitted: Fitted) -> np.ndarray:
    """Marks the atoms that steering leaves as well."""
    pool, steering = fitted.pool, fitted.steering
    return (
        usable_atoms(pool, fitted.settings)
        & ~steering.banned_atoms(pool)
        & ~select(steering.hidden, pool)
    )


def preference_costs(pool: AtomPool, settings: Settings) -> np.ndarray:
    """The cost of each atom under `prior.prefer` and `prior.discourage`, and for its size."""
    prior = settings.prior
    signs = select(prior.discourage, pool).astype(float) - select(prior.prefer, pool)
    # A long set takes longer to read than a single value does.
    members = pool.per_atom(
        [len(a.value) - 1 if a.op in (IN, NOT_IN) and not a.bound else 0 for a in pool], np.int32
    )
    return (prior.preference * signs + prior.length_cost * np.minimum(members, 12) / 4).astype(
        np.float32
    )


def _book_toll(fitted: Fitted) -> float:
    """A further cost of each atom in a book. The fewer the rows, the more of its gain is chance."""
    is_book = fitted.settings.max_rules and fitted.settings.selector != "list"
    return min(70 * fitted.tuning.copies / fitted.index.size, 0.01) if is_book else 0.0


def _evidence(fitted: Fitted) -> np.ndarray | None:
    """The reward for citing a telling word. Without it, absent words alone often make the cheapest rule."""
    if not any(atom.words for atom in fitted.pool):
        return None
    is_present = fitted.pool.where(lambda atom: atom.op in (CONTAINS, TWICE, AT_LEAST))
    is_telling = is_present[:, None] & (fitted.relevance.idleness < _TELLING)
    # A group earns less, as an absence may imply its atom, which is then dropped to make the rule lean.
    shares = np.where(fitted.pool.where(lambda atom: bool(atom.words)), 0.75, 1)[:, None]
    return (fitted.settings.prior.idle_word_cost * shares * is_telling).astype(np.float32)


def make_context(fitted: Fitted, table: CountTable) -> SelectionContext:
    """Gathers what selectors need to count on this table, and puts it on the device."""
    pool, settings, steering, tuning = fitted.pool, fitted.settings, fitted.steering, fitted.tuning
    prior, class_weights = settings.prior, fitted.target.class_weights
    steered = np.zeros(pool.width, np.float32)
    for name, cost in steering.discouraged:
        steered += np.float32(cost) * interpret(name, pool).atoms
    costs = (steered + preference_costs(pool, settings))[:, None]
    # A fixed rule fills the whole length, so that nothing is added to it or pruned from it.
    sizes = np.where(pool.where(lambda atom: atom.op == FIXED), settings.max_length, pool.sizes)
    put, own = jax.device_put, fitted.soft_prior
    priors = Priors(
        gamma=np.float32(prior.gamma),
        length_cost=np.float32(prior.length_cost + _book_toll(fitted)),
        support_bonus=np.float32(prior.support_bonus),
        pseudo_rows=np.float32(tuning.pseudo_rows),
        beta=np.float32(tuning.beta),
        min_support=np.float32(tuning.min_support),
        balance=None if prior.balance == "auto" else np.float32(prior.balance),
        dissent_cost=np.float32(prior.dissent_cost),
        class_weights=put(np.array(class_weights, np.float32)) if class_weights else None,
        atom_costs=put(prior.idle_word_cost * fitted.relevance.idleness + costs),
        atom_sizes=put(sizes.astype(np.int32)),
        base_rates=None if fitted.base_rates is None else put(fitted.base_rates.astype(np.float32)),
        atom_directions=put(pool.directions) if pool.directions.any() else None,
        atom_evidence=put(_evidence(fitted)),
        soft_prior=None if own is None else jax.tree_util.Partial(BoundPrior(own, pool)),
    )
    return SelectionContext(
        table=table,
        priors=put(priors),
        usable=put(open_atoms(fitted)),
        ranking=put(fitted.relevance.ranking),
        bias=put(-_LOGITS_PER_COST * steered),
    )
