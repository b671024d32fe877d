"""Which atoms matter: to the backbone, which ranks them and prices words; and to the training labels."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Int
from sklearn.linear_model import Ridge

from jaxlogic.atoms import bits
from jaxlogic.atoms.atom import AT_LEAST, AT_MOST, CONTAINS, LACKS, NOT, WORD_OPS, Atom
from jaxlogic.atoms.pool import AtomPool
from jaxlogic.atoms.word_groups import parts_of
from jaxlogic.backbones.row_arrays import EncodedRows
from jaxlogic.nn.layers import standardiser
from jaxlogic.rules.index import RowIndex

_SUPPORTING_GROUP_COST = -0.05  # The reward for a group's atom that supports the class.
_ABSENT_GROUP_COST = 0.1  # The cost of an "at most n words" atom is this times n + 1.
_OPPOSING_GROUP_COST = 0.6  # The word cost of a group's atom that argues for another class.
# Shrinks the ranking score of rare atoms: an atom that covers this many rows keeps half of its
# score.
_RANKING_ROWS = 50
_EFFECT_PENALTY = 10.0  # The ridge penalty on a word's effect, as a number of texts.

# A word is telling if its rows' mean outcome lies this many standard deviations above that of all rows,
# after this many standard errors are taken off. With two even classes, 12 texts of one class are enough.
_LEAST_LIFT, _STANDARD_ERRORS = 0.25, 2.5


class Relevance(NamedTuple):
    """How much each atom matters to the backbone's predictions.

    Attributes:
        ranking: `[atoms]`, the atoms by how far their rows' mean belief is from the overall one.
        word_costs: `[atoms, outputs]`, from 0 for a word that moves the belief strongly towards a
            class, to 1 for one that does not move it; a little more for a rare word. 0 for atoms
            that read no text.
        vectors: `[atoms, features]`, the mean `z` and belief of each atom's rows, and their number.
    """

    ranking: np.ndarray
    word_costs: np.ndarray
    vectors: np.ndarray


def atom_means(truth: np.ndarray, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each atom, the mean of `values` over the rows that satisfy it, and their number."""
    atoms = truth.shape[1] * 8
    sums = np.zeros((atoms, values.shape[1] + 1), np.float32)
    step = bits.chunk_rows(4 * atoms)
    for start in range(0, len(truth), step):
        chunk = np.pad(values[start : start + step], [(0, 0), (0, 1)], constant_values=1)
        part = truth[start : start + step]
        is_sparse = np.count_nonzero(part) < part.size / 4  # As with words.
        sums += (
            bits.to_sparse(part) if is_sparse else bits.unpack(part).astype(np.float32)
        ).T @ chunk
    return sums[:, :-1] / np.maximum(sums[:, -1:], 1), sums[:, -1]


def _vectors(means: np.ndarray, rows: np.ndarray) -> np.ndarray:
    vectors = np.hstack([means, np.log1p(rows)[:, None] * means[rows > 0].std(axis=0).mean()])
    centre, stretch = standardiser(vectors[rows > 0]).values()
    return ((vectors - centre) * stretch * (rows > 0)[:, None] / 2).astype(np.float32)


def _word_atoms(pool: AtomPool) -> np.ndarray:
    return pool.per_atom(
        [all(leaf.op in WORD_OPS for leaf in atom.leaves()) for atom in pool.atoms]
    )


def _group_costs(pool: AtomPool, group: Atom, effects: np.ndarray) -> np.ndarray:
    """A group atom's word cost for each output.

    An "at least" atom earns a small reward for the output that its words support, and is expensive
    for the others. An "at most" atom always has a cost: a high one for the class that its words
    support, and otherwise one that grows with the number of words that it allows.
    """
    members = [pool.places[Atom(CONTAINS, group.column, word)] for word in group.words]
    total_effect = effects[members].sum(axis=0)
    argues_for = total_effect == total_effect.max()
    if group.op == AT_LEAST:
        return np.where(argues_for, _SUPPORTING_GROUP_COST, _OPPOSING_GROUP_COST)
    return np.where(
        argues_for & (len(total_effect) > 1),
        _OPPOSING_GROUP_COST,
        _ABSENT_GROUP_COST * (1 + group.value),
    )


def centred_logits(beliefs: np.ndarray) -> np.ndarray:
    """The logarithms of class probabilities, less their mean; in regression, the beliefs themselves."""
    if beliefs.shape[1] == 1:
        return beliefs.astype(np.float64)
    logits = np.log(np.maximum(beliefs.astype(np.float64), 1e-6))
    return logits - logits.mean(axis=1, keepdims=True)


def word_effects(pool: AtomPool, sample: EncodedRows) -> np.ndarray:
    """How far each word atom moves each logit, by a ridge fit to the backbone's own logits.

    This stands in for deleting each word from each text, which would cost a pass of the backbone
    for every word.
    """
    words = _word_atoms(pool)
    holds = bits.to_sparse(sample.truth & np.packbits(words, bitorder="little")).astype(np.float64)
    logits = centred_logits(sample.beliefs)
    # With two classes, each logit is minus the other, so one fit gives both.
    signs, logits = ([-1, 1], logits[:, 1:]) if logits.shape[1] == 2 else ([1], logits)
    slopes = Ridge(alpha=_EFFECT_PENALTY, solver="lsqr").fit(holds, logits).coef_
    effects = slopes.reshape(logits.shape[1], -1).T * signs
    # Deleting a phrase or a repeated word also deletes its parts, so add their effects to its own.
    whole = effects.copy()
    for at in np.flatnonzero(words).tolist():
        if pool[at].op not in (LACKS, NOT):
            whole[at] += effects[parts_of(pool, at)].sum(axis=0)
    return whole


def find_relevance(pool: AtomPool, sample: EncodedRows) -> Relevance:
    """Measures the atoms against the beliefs of a sample of training rows."""
    features, rows = atom_means(sample.truth, np.hstack([sample.z, sample.beliefs]))
    means = features[:, sample.z.shape[1] :]
    shift = np.abs(means - means[0]).sum(axis=1) * rows / (rows + _RANKING_ROWS)
    shift[[at for pair in pool.openers for at in pair]] = np.inf
    ranking = np.argsort(-shift, kind="stable").astype(np.int32)
    words = _word_atoms(pool)
    word_costs = np.zeros(means.shape, np.float32)
    if words.any():
        effects = word_effects(pool, sample)
        strongest = np.abs(effects).max(axis=1, keepdims=True)
        scale = np.quantile(strongest[words], 0.9) + 1e-9
        # A word that strongly supports another class keeps some relevance, because it explains why
        # the belief is not more confident.
        strength = strongest if effects.shape[1] == 1 else np.maximum(effects, strongest / 10)
        word_costs[words] = np.clip(1 - strength[words] / scale, 0, 1) ** 2
        word_costs[words] += 1 / np.sqrt(np.maximum(rows[words, None], 1))
        for at in (at for at, atom in enumerate(pool) if atom.words):
            word_costs[at] = _group_costs(pool, pool[at], effects)
    return Relevance(ranking, word_costs, _vectors(features, rows))


class Associations(NamedTuple):
    """What the training rows say of each atom by itself.

    A word group's atoms and members all argue as the texts that have any of its words do, and are telling.

    Attributes:
        supports: The rows on which it holds.
        outcomes: The class that it argues for; in regression, 1 for a high target and 0 for a low one.
        is_telling: Whether it argues for that strongly, and beyond chance.
        is_implied: Whether it is a group's atom that follows from the absence of another group.
    """

    supports: Int[np.ndarray, " atoms"]
    outcomes: Int[np.ndarray, " atoms"]
    is_telling: Bool[np.ndarray, " atoms"]
    is_implied: Bool[np.ndarray, " atoms"]


def _implied_by_absence(pool: AtomPool, atom_bits: np.ndarray) -> np.ndarray:
    """Marks the groups' atoms that hold on all training rows that lack another group, and on more.

    A rule with both would lose this one as it is made lean, and then cite no word at all.
    """
    present = np.flatnonzero(pool.where(lambda atom: atom.op == AT_LEAST and atom.value == 1))
    holds, is_implied = atom_bits[present], np.zeros(pool.width, bool)
    for absent in atom_bits[pool.where(lambda atom: atom.op == AT_MOST and atom.value == 0)]:
        is_implied[present] |= (
            absent.any() & ~(absent & ~holds).any(axis=1) & (holds & ~absent).any(axis=1)
        )
    return is_implied


def find_associations(pool: AtomPool, index: RowIndex) -> Associations:
    """Counts every atom by class. A numeric target is judged by its bins."""
    by_word, strata = np.bitwise_count(index.atom_bits), np.arange(index.word_strata.max() + 1)
    counts = np.column_stack([by_word[:, index.word_strata == s].sum(axis=1) for s in strata])
    supports = counts.sum(axis=1).astype(np.int64)
    shares = counts / supports.clip(1)[:, None]
    values = np.eye(len(strata)) if index.beliefs.shape[1] > 1 else strata[:, None] * [-1.0, 1.0]
    values = values - shares[0] @ values
    excess = (shares @ values).round(12)
    outcomes = excess.argmax(axis=1)
    lifts = excess.max(axis=1) / np.sqrt(shares[0] @ values**2).clip(1e-9)[outcomes]
    is_telling = lifts - _STANDARD_ERRORS / np.sqrt(supports.clip(1)) > _LEAST_LIFT
    of_groups = {
        (atom.column, atom.name): outcomes[at]
        for at, atom in enumerate(pool)
        if atom.op == AT_LEAST and atom.value == 1
    }
    for at, atom in enumerate(pool):
        if (outcome := of_groups.get((atom.column, atom.name))) is not None:
            words = atom.words if atom.op == AT_LEAST and atom.value == 1 else ()
            places = [at, *(pool.places[Atom(CONTAINS, atom.column, word)] for word in words)]
            outcomes[places], is_telling[places] = outcome, True
    return Associations(supports, outcomes, is_telling, _implied_by_absence(pool, index.atom_bits))
