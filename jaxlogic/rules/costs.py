"""A model's hard and soft priors, from its settings, steering and user's code, as selectors take them."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Array, Bool, Float, Int, UInt8

from jaxlogic.atoms.atom import AT_LEAST, CONTAINS, FIXED, IN, NOT_IN, TWICE, Atom
from jaxlogic.atoms.parsing import interpret, select
from jaxlogic.atoms.pool import AtomPool
from jaxlogic.config.settings import Settings
from jaxlogic.data.targets import Target
from jaxlogic.errors import InputError
from jaxlogic.functional import CountTable, Priors, RuleStats, rule_stats
from jaxlogic.functional.priors import GroupFloor, points_wrong
from jaxlogic.nn.layers import unpack_bytes
from jaxlogic.runtime import map_rows

if TYPE_CHECKING:
    from jaxlogic.rules.fitted import Fitted

# The generator was trained before any atom was discouraged, and would go on proposing such atoms.
# So their logits are lowered too, by this much for each unit of cost.
_LOGITS_PER_COST = 40.0
# A word counts as evidence for a class if its word cost for that class is below this value.
_EVIDENCE_BELOW = 0.4
# A word group earns this share of a word's reward. It is less because the group's atom may be
# implied by the absence of another group, and is then dropped when the rule is made lean.
_GROUP_EVIDENCE = 0.75
# A set takes longer to read than one value. Each further member costs this share of an atom.
_SET_MEMBER_LENGTH = 0.25
_MOST_CHARGED_MEMBERS = 12

_PROBES = 64


def with_numbers(priors: Priors, **numbers: Any) -> Priors:
    """The priors with some of their numbers replaced, on the device. None replaces nothing."""
    changed = {name: np.asarray(n, np.float32) for name, n in numbers.items() if n is not None}
    return priors._replace(**jax.device_put(changed))


class SelectionContext(NamedTuple):
    """All that a selector needs besides the input and its own weights.

    Attributes:
        table: The rows to count on.
        priors: The cost.
        usable: The atoms that rules may use. Never atom 0.
        ranking: The atoms in the order of `Relevance.ranking`, for inputs on which more atoms hold
            than a selector considers.
        bias: Added to the generator's logits.
    """

    table: CountTable
    priors: Priors
    usable: Bool[Array, " atoms"]
    ranking: Int[Array, " atoms"]
    bias: Float[Array, " atoms"]

    def with_priors(self, **numbers: Any) -> Self:
        """The context with some numbers of its cost replaced."""
        return self._replace(priors=with_numbers(self.priors, **numbers))

    def stats(self, rules: np.ndarray) -> RuleStats:
        """The statistics of any number of rules on the table, as NumPy arrays."""
        return map_rows(rule_stats, self.table, rules, 1024, in_order=True)


def usable_atoms(pool: AtomPool, settings: Settings) -> np.ndarray:
    """Marks the atoms that the hard priors leave to rules."""
    usable = pool.where(lambda atom: atom.op == FIXED or not settings.atoms.rules)
    if settings.atoms.allowed:
        allowed = select(settings.atoms.allowed, pool)
        usable &= ~pool.where(lambda atom: not atom.terms and not allowed[pool.places[atom]])
    return usable & ~select(settings.atoms.banned, pool)


def preference_costs(pool: AtomPool, settings: Settings) -> np.ndarray:
    """The cost of each atom under `prior.prefer` and `prior.discourage`, and for its size."""
    prior = settings.prior
    signs = select(prior.discourage, pool).astype(float) - select(prior.prefer, pool)
    members = pool.per_atom(
        [len(a.value) - 1 if a.op in (IN, NOT_IN) and not a.bound else 0 for a in pool], np.int32
    )
    further_length = np.minimum(members, _MOST_CHARGED_MEMBERS) * _SET_MEMBER_LENGTH
    return (prior.preference * signs + prior.length_cost * further_length).astype(np.float32)


def _evidence(fitted: "Fitted") -> np.ndarray | None:
    """Each atom's reward for citing a word that is present; None if there are no word groups.

    Without this reward, the cheapest rule often cites only words that the text lacks.
    """
    pool = fitted.pool
    if not any(atom.words for atom in pool):
        return None
    is_present = pool.where(lambda atom: atom.op in (CONTAINS, TWICE, AT_LEAST))
    if fitted.settings.text.checked_words:
        is_present &= ~fitted.associations.is_implied
    is_evidence = is_present[:, None] & (fitted.relevance.word_costs < _EVIDENCE_BELOW)
    shares = np.where(pool.where(lambda atom: bool(atom.words)), _GROUP_EVIDENCE, 1)[:, None]
    return fitted.settings.prior.idle_word_cost * shares * is_evidence


def _steered_costs(fitted: "Fitted") -> np.ndarray:
    """What each atom costs for being discouraged after the fit."""
    steered = np.zeros(fitted.pool.width, np.float32)
    for name, cost in fitted.steering.discouraged:
        steered += np.float32(cost) * interpret(name, fitted.pool).atoms
    return steered


def make_priors(fitted: "Fitted") -> Priors:
    """A model's cost of a rule, on the device. It needs no training row, and so has no `groups`."""
    pool, settings, tuning, target = fitted.pool, fitted.settings, fitted.tuning, fitted.target
    prior, costs = (
        settings.prior,
        (_steered_costs(fitted) + preference_costs(pool, settings))[:, None],
    )
    # A fixed rule fills the whole length, so that nothing is added to it or pruned from it.
    sizes = np.where(pool.where(lambda atom: atom.op == FIXED), settings.max_length, pool.sizes)
    floats = {
        "gamma": prior.gamma,
        "length_cost": prior.length_cost,
        "support_bonus": prior.support_bonus,
        "pseudo_rows": tuning.pseudo_rows,
        "beta": tuning.beta,
        "min_support": tuning.min_support,
        "balance": None if prior.balance == "auto" else prior.balance,
        "dissent_cost": prior.dissent_cost,
        "class_weights": target.decision_weights,
        "atom_costs": prior.idle_word_cost * fitted.relevance.word_costs + costs,
        "base_rates": fitted.base_rates,
        "atom_evidence": _evidence(fitted),
        "centre": fitted.centre,
        "least_change": prior.least_change or None,
        "least_total": tuning.least_total,
        "price": tuning.price or np.zeros(target.outputs),
    }
    soft_prior = fitted.code.soft_prior
    priors = Priors(
        atom_sizes=jax.device_put(sizes.astype(np.int32)),
        atom_directions=jax.device_put(pool.directions) if pool.directions.any() else None,
        deviance=target.deviance,
        soft_prior=soft_prior and jax.tree_util.Partial(BoundPrior(soft_prior, pool, target)),
    )
    return with_numbers(priors, **floats)


def make_context(fitted: "Fitted", table: CountTable) -> SelectionContext:
    """Gathers what selectors need to count on this table, and puts it on the device."""
    priors = make_priors(fitted)
    if fitted.counts_groups:
        # Groups are of unequal size, so they get a quarter more words than the table has.
        packed = fitted.index.packed_by_group(math.prod(table.atom_bits.shape[1:]) * 5 // 4)
        floor = GroupFloor(*jax.device_put((packed, np.int32(fitted.tuning.min_groups))))
        priors = priors._replace(groups=floor)
    per_atom = (
        fitted.usable_atoms,
        fitted.relevance.ranking,
        -_LOGITS_PER_COST * _steered_costs(fitted),
    )
    return SelectionContext(table, priors, *jax.device_put(per_atom))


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

    def probe(self, rows: int) -> Array:
        """What it charges for some fixed rules of up to so many rows, by which it is told from another."""
        rng = np.random.RandomState(0)
        chosen = rng.rand(_PROBES, self.pool.width) < rng.rand(_PROBES, 1) ** 4
        supports = jnp.asarray(np.geomspace(1, rows, _PROBES), jnp.float32)
        shares = jnp.asarray(
            rng.dirichlet([1] * (self.target.outputs + 1), _PROBES)[:, 1:], jnp.float32
        )
        stats = RuleStats(
            support=supports, rows=supports, outcome=shares, leak=shares[:, 0], votes=shares
        )
        return jax.vmap(lambda own, stats: self(own.dot, stats))(chosen.astype(np.float32), stats)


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
