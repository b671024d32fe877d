"""Named lists of words that move the belief one way: their atoms, the user's own, and finding them."""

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

MOST_WORDS = 60
NUMBERS = (1, 2, 3, 5)  # The counts that get atoms.
MOST_CLASSES = 16
_FEWEST_WORDS = 3
_NAMING_WORDS = 3
_ECHO = 1.5  # The factor by which a phrase must outdo its strongest part.
_WEAKEST_SHARE = 0.3  # Of a strong word's effect, below which a word is no member.


def group_atoms(column: Name, name: str, words: Sequence[str], most: int) -> Iterator[Atom]:
    """Tests for each number of a group's members, up to `most`."""
    for op, offset in ((AT_LEAST, 0), (AT_MOST, -1)):
        yield from (
            Atom(op, column, n + offset, name=name, words=tuple(words))
            for n in NUMBERS
            if n <= most
        )


def read_groups(entries: Iterable[str]) -> dict[str, tuple[str, ...]]:
    """The lists in `text.word_groups`.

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
    """The atoms of the user's groups, and of their members, from which a ban can recount a group."""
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
    """Every run of a phrase's words.

    >>> phrases_in("not very good")
    ['not', 'not very', 'not very good', 'very', 'very good', 'good']
    """
    tokens = tokenise(phrase)
    return [join(tokens[a:b]) for a, b in itertools.combinations(range(len(tokens) + 1), 2)]


def parts_of(pool: AtomPool, at: int) -> list[int]:
    """The other atoms for the words and phrases that stand inside a word atom."""
    parts = {
        pool.places.get(Atom(CONTAINS, leaf.column, part), at)
        for leaf in pool[at].leaves()
        for part in phrases_in(leaf.value)
    }
    return sorted(parts - {at})


def _without_echoes(pool: AtomPool, ways: np.ndarray) -> np.ndarray:
    """Zeroes a phrase that says little more than a part of it, as one word would then count twice."""
    kept = ways.copy()
    for at, atom in enumerate(pool):
        if atom.op == CONTAINS and " " in atom.value:
            kept[at] *= ways[at] > _ECHO * ways[parts_of(pool, at)].max(axis=0, initial=0)
    return kept


def _lists(effects: np.ndarray, texts: np.ndarray, tiers: int, size: int) -> Iterator[np.ndarray]:
    """The words that move one output most over all texts, in lists of like strength."""
    strong = np.quantile(effects[effects > 0], 0.98) if (effects > 0).any() else np.inf
    (fit,) = np.nonzero(effects > _WEAKEST_SHARE * strong)
    best = fit[np.argsort(-effects[fit] * texts[fit] ** 0.25, kind="stable")][: tiers * size]
    for tier in np.array_split(
        best[np.argsort(-effects[best], kind="stable")], max(-(-len(best) // size), 1)
    ):
        if len(tier) >= _FEWEST_WORDS:
            yield tier[np.argsort(-texts[tier], kind="stable")]


def find_groups(
    pool: AtomPool,
    effects: np.ndarray,
    holds: sparse.csr_array,
    settings: TextSettings,
    min_support: int,
) -> list[Atom]:
    """The atoms of each text column's groups.

    Args:
        pool: The word atoms.
        effects: `[atoms, outputs]`, how far each moves each logit, or the prediction.
        holds: `[rows, atoms]`, their truths as a sparse matrix.
        settings: The number and the size of the groups.
        min_support: The fewest rows on which an atom may hold.
    """
    ways = np.hstack([-effects, effects]) if effects.shape[1] == 1 else effects
    texts = holds.sum(axis=0)
    tiers = settings.groups if ways.shape[1] == 2 else -(-settings.groups // 2)
    atoms = list[Atom]()
    # A word belongs to the outcome that it argues for most.
    ways = _without_echoes(pool, np.where(ways == ways.max(axis=1, keepdims=True), ways, 0))
    for column in pool.schema.texts:
        (own,) = np.nonzero(
            pool.per_atom([atom.op == CONTAINS and atom.column == column for atom in pool])
        )
        for way in np.argsort(-(ways[own] * texts[own, None]).sum(axis=0))[:MOST_CLASSES]:
            for members in _lists(ways[own, way], texts[own], tiers, settings.group_size):
                words = [pool[at].value for at in own[members]]
                counts = np.sort(holds[:, own[members]].sum(axis=1))
                atoms += group_atoms(
                    column, group_name(words), words, int(counts[-min(min_support, len(counts))])
                )
    return atoms


def without_words(atom: Atom, kept: Sequence[str]) -> Atom:
    """A group's atom with only some of its members. A name that came from them follows."""
    is_found = atom.name == group_name(atom.words)
    return dataclasses.replace(
        atom, words=tuple(kept), name=group_name(kept) if is_found and kept else atom.name
    )
