"""Word groups: named lists of words that push the prediction the same way.

Groups are either given by the user or discovered from each word's effect on the prediction.
"""

import dataclasses
import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence

import numpy as np
from scipy import sparse

from jaxlogic.atoms.atom import AT_LEAST, AT_MOST, CONTAINS, Atom
from jaxlogic.atoms.pool import AtomPool
from jaxlogic.config import TextSettings
from jaxlogic.data.table import Name
from jaxlogic.data.tokens import join, tokenise
from jaxlogic.errors import InputError

# The largest word group that a user may give.
MOST_WORDS = 60
# A group gets an atom for at least 1, 2, 3 and 5 of its members, and for the opposite of each.
NUMBERS = (1, 2, 3, 5)
# Groups are discovered for at most this many classes.
MOST_CLASSES = 16
# A discovered group with fewer members than this is dropped.
_MIN_GROUP_SIZE = 3
# A discovered group is named after this many of its most frequent members.
_NAMING_WORDS = 3
# A phrase can join a group only if its effect is this many times that of its strongest part.
_MIN_PHRASE_EFFECT_RATIO = 1.5
# A word can join a group only if its effect exceeds this share of the 98th percentile of effects.
_MIN_RELATIVE_EFFECT = 0.3


def group_atoms(column: Name, name: str, words: Sequence[str], most: int) -> Iterator[Atom]:
    """Yields a group's "at least n" and "at most n - 1" atoms, for each n in `NUMBERS` to `most`."""
    for op, offset in ((AT_LEAST, 0), (AT_MOST, -1)):
        yield from (
            Atom(op, column, n + offset, name=name, words=tuple(words))
            for n in NUMBERS
            if n <= most
        )


def read_groups(entries: Iterable[str]) -> dict[str, tuple[str, ...]]:
    """Parses the setting `text.word_groups` into each group's words, by name.

    >>> read_groups(["PRAISE: Friendly, well  done"])
    {'PRAISE': ('friendly', 'well done')}
    """
    groups = {}
    for entry in entries:
        name, _, listed = (part.strip() for part in entry.partition(":"))
        words = tuple(
            dict.fromkeys(join(tokens) for word in listed.split(",") if (tokens := tokenise(word)))
        )
        if not name or name in groups or not 1 <= len(words) <= MOST_WORDS:
            raise InputError(
                f"The word group {name!r} needs a name of its own, and 1 to {MOST_WORDS} words "
                "or phrases, as in 'PRAISE: friendly, well done'."
            )
        groups[name] = words
    return groups


def own_group_atoms(columns: Sequence[Name], groups: Mapping[str, Sequence[str]]) -> list[Atom]:
    """The atoms of the user's groups, and a `contains` atom for each member.

    The members' atoms make it possible to recount a group after one of its words is banned.
    """
    if groups and not columns:
        raise InputError("Word groups need a text column. Name one with text_columns or --text.")
    return [
        atom
        for column in columns
        for name, words in groups.items()
        for atom in (
            *(Atom(CONTAINS, column, word) for word in words),
            *group_atoms(column, name, words, len(words)),
        )
    ]


def group_name(words: Sequence[str]) -> str:
    """A name from the first members, which are the commonest."""
    return "/".join(word.replace(" ", "_").upper() for word in words[:_NAMING_WORDS])


def phrases_in(phrase: str) -> list[str]:
    """Every contiguous sequence of words within a phrase.

    >>> phrases_in("not very good")
    ['not', 'not very', 'not very good', 'very', 'very good', 'good']
    """
    tokens = tokenise(phrase)
    return [join(tokens[a:b]) for a, b in itertools.combinations(range(len(tokens) + 1), 2)]


def parts_of(pool: AtomPool, at: int) -> list[int]:
    """The indices of the `contains` atoms for the words and sub-phrases of the atom `at`."""
    parts = {
        pool.places.get(Atom(CONTAINS, leaf.column, part), at)
        for leaf in pool[at].leaves()
        for part in phrases_in(leaf.value)
    }
    return sorted(parts - {at})


def _without_redundant_phrases(pool: AtomPool, class_effects: np.ndarray) -> np.ndarray:
    """Zeroes the effect of each phrase that adds little to the effect of one of its parts.

    Otherwise "good" and "very good" could join one group, and one occurrence would count twice.
    """
    kept = class_effects.copy()
    for at, atom in enumerate(pool):
        if atom.op == CONTAINS and " " in atom.value:
            kept[at] *= class_effects[at] > _MIN_PHRASE_EFFECT_RATIO * class_effects[
                parts_of(pool, at)
            ].max(axis=0, initial=0)
    return kept


def _groups_by_effect(
    effects: np.ndarray, texts: np.ndarray, tiers: int, size: int
) -> Iterator[np.ndarray]:
    """Yields up to `tiers` groups of word indices for one output, each of similar effect size.

    Words are picked mainly by their effect, and partly by how many texts contain them. Within a
    group, the most frequent words come first.
    """
    strong = np.quantile(effects[effects > 0], 0.98) if (effects > 0).any() else np.inf
    (eligible,) = np.nonzero(effects > _MIN_RELATIVE_EFFECT * strong)
    best = eligible[np.argsort(-effects[eligible] * texts[eligible] ** 0.25, kind="stable")][
        : tiers * size
    ]
    for tier in np.array_split(
        best[np.argsort(-effects[best], kind="stable")], max(-(-len(best) // size), 1)
    ):
        if len(tier) >= _MIN_GROUP_SIZE:
            yield tier[np.argsort(-texts[tier], kind="stable")]


def find_groups(
    pool: AtomPool,
    effects: np.ndarray,
    holds: sparse.csr_array,
    settings: TextSettings,
    min_support: int,
) -> list[Atom]:
    """Discovers the word groups of each text column, and returns their atoms.

    Args:
        pool: The word atoms.
        effects: `[atoms, outputs]`, how far each moves each logit, or the prediction.
        holds: `[rows, atoms]`, their truths as a sparse matrix.
        settings: The number and the size of the groups.
        min_support: The fewest rows on which an atom may hold.
    """
    class_effects = np.hstack([-effects, effects]) if effects.shape[1] == 1 else effects
    texts = holds.sum(axis=0)
    tiers = settings.groups if class_effects.shape[1] == 2 else -(-settings.groups // 2)
    atoms = list[Atom]()
    # A word belongs to the outcome that it argues for most.
    class_effects = _without_redundant_phrases(
        pool, np.where(class_effects == class_effects.max(axis=1, keepdims=True), class_effects, 0)
    )
    for column in pool.schema.texts:
        (word_atoms,) = np.nonzero(
            pool.per_atom([atom.op == CONTAINS and atom.column == column for atom in pool])
        )
        for output in np.argsort(
            -(class_effects[word_atoms] * texts[word_atoms, None]).sum(axis=0)
        )[:MOST_CLASSES]:
            for members in _groups_by_effect(
                class_effects[word_atoms, output], texts[word_atoms], tiers, settings.group_size
            ):
                words = [pool[at].value for at in word_atoms[members]]
                counts = np.sort(holds[:, word_atoms[members]].sum(axis=1))
                atoms += group_atoms(
                    column, group_name(words), words, int(counts[-min(min_support, len(counts))])
                )
    return atoms


def without_words(atom: Atom, kept: Sequence[str]) -> Atom:
    """Restricts a group's atom to the `kept` members, and updates its name if that was generated."""
    has_generated_name = atom.name == group_name(atom.words)
    return dataclasses.replace(
        atom, words=tuple(kept), name=group_name(kept) if has_generated_name and kept else atom.name
    )
