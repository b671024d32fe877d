"""A model's hard and soft priors, from its settings and its steering, as selectors take them."""

import math
from typing import TYPE_CHECKING, NamedTuple

import jax
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from jaxlogic.atoms.atom import AT_LEAST, AT_MOST, CONTAINS, FIXED, IN, NOT_IN, TWICE
from jaxlogic.atoms.matching import interpret, select
from jaxlogic.atoms.pool import AtomPool
from jaxlogic.config import Settings
from jaxlogic.counting.lanes import lane_bits
from jaxlogic.counting.soft_prior import BoundPrior
from jaxlogic.functional import CountTable, Priors, RuleStats, rule_stats
from jaxlogic.functional.group_floor import GroupFloor
from jaxlogic.runtime.blocks import map_rows, take

if TYPE_CHECKING:
    from jaxlogic.counting.rule_space import RuleSpace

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

    def with_priors(self, **numbers: float | np.ndarray) -> "SelectionContext":
        """The context with some numbers of its cost replaced."""
        changed = {name: jax.device_put(np.asarray(n, np.float32)) for name, n in numbers.items()}
        return self._replace(priors=self.priors._replace(**changed))

    def stats(self, rules: np.ndarray) -> RuleStats:
        """The statistics of any number of rules on the table, as NumPy arrays."""
        return map_rows(rule_stats, (), (self.table,), rules, 1024, in_order=True)

    def empty_rule_stats(self, length: int) -> RuleStats:
        """The statistics of all rows. With the model's rule `length`, no new program is compiled."""
        return take(self.stats(np.zeros((1, length), np.int32)), np.array(0))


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


def _implied_by_absence(space: "RuleSpace") -> np.ndarray:
    """Marks the groups' atoms that hold on all training rows that lack another group, and on more.

    A rule with both would lose this one as it is made lean, and then cite no word at all.
    """
    pool, atom_bits = space.pool, space.index.atom_bits
    present = np.flatnonzero(pool.where(lambda atom: atom.op == AT_LEAST and atom.value == 1))
    holds, is_implied = atom_bits[present], np.zeros(pool.width, bool)
    for absent in atom_bits[pool.where(lambda atom: atom.op == AT_MOST and atom.value == 0)]:
        is_implied[present] |= (
            absent.any() & ~(absent & ~holds).any(axis=1) & (holds & ~absent).any(axis=1)
        )
    return is_implied


def _evidence(space: "RuleSpace") -> np.ndarray | None:
    """Each atom's reward for citing a word that is present; None if there are no word groups.

    Without this reward, the cheapest rule often cites only words that the text lacks.
    """
    pool = space.pool
    if not any(atom.words for atom in pool):
        return None
    is_present = pool.where(lambda atom: atom.op in (CONTAINS, TWICE, AT_LEAST))
    # Models that 0.2.0 saved check no words, and keep their rules.
    if space.settings.text.checked_words:
        is_present &= ~_implied_by_absence(space)
    is_evidence = is_present[:, None] & (space.relevance.word_costs < _EVIDENCE_BELOW)
    shares = np.where(pool.where(lambda atom: bool(atom.words)), _GROUP_EVIDENCE, 1)[:, None]
    return (space.settings.prior.idle_word_cost * shares * is_evidence).astype(np.float32)


def _group_floor(space: "RuleSpace", table: CountTable) -> GroupFloor | None:
    if not space.tuning.counts_groups:
        return None
    # The lanes are of unequal length, so they get a quarter more words than the table has.
    words = math.prod(table.atom_bits.shape[1:]) * 5 // 4
    return GroupFloor(
        jax.device_put(lane_bits(space.index, words)), np.int32(space.tuning.min_groups)
    )


def make_context(space: "RuleSpace", table: CountTable) -> SelectionContext:
    """Gathers what selectors need to count on this table, and puts it on the device."""
    pool, settings, steering, tuning = space.pool, space.settings, space.steering, space.tuning
    prior, class_weights = settings.prior, space.target.class_weights
    steered = np.zeros(pool.width, np.float32)
    for name, cost in steering.discouraged:
        steered += np.float32(cost) * interpret(name, pool).atoms
    costs = (steered + preference_costs(pool, settings))[:, None]
    # A fixed rule fills the whole length, so that nothing is added to it or pruned from it.
    sizes = np.where(pool.where(lambda atom: atom.op == FIXED), settings.max_length, pool.sizes)
    put, soft_prior = jax.device_put, space.soft_prior
    priors = Priors(
        gamma=np.float32(prior.gamma),
        length_cost=np.float32(prior.length_cost),
        support_bonus=np.float32(prior.support_bonus),
        pseudo_rows=np.float32(tuning.pseudo_rows),
        beta=np.float32(tuning.beta),
        min_support=np.float32(tuning.min_support),
        balance=None if prior.balance == "auto" else np.float32(prior.balance),
        dissent_cost=np.float32(prior.dissent_cost),
        class_weights=put(np.array(class_weights, np.float32)) if class_weights else None,
        atom_costs=put(prior.idle_word_cost * space.relevance.word_costs + costs),
        atom_sizes=put(sizes.astype(np.int32)),
        base_rates=None if space.base_rates is None else put(space.base_rates.astype(np.float32)),
        atom_directions=put(pool.directions) if pool.directions.any() else None,
        atom_evidence=put(_evidence(space)),
        deviance=space.target.deviance,
        centre=np.float32(space.centre),
        least_total=np.float32(tuning.least_total),
        price=put(np.array(tuning.price or [0] * space.target.outputs, np.float32)),
        groups=_group_floor(space, table),
        soft_prior=None
        if soft_prior is None
        else jax.tree_util.Partial(BoundPrior(soft_prior, pool, space.target)),
    )
    return SelectionContext(
        table=table,
        priors=put(priors),
        usable=put(space.usable_atoms),
        ranking=put(space.relevance.ranking),
        bias=put(-_LOGITS_PER_COST * steered),
    )
