"""Word groups: named lists of words that push the prediction the same way.

The user may give some. Others are discovered: by meaning where there are word vectors, and otherwise by an
effect that both halves of the rows confirm.
"""

import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import LinearOperator, lsqr
from sklearn.cluster import AgglomerativeClustering
from sklearn.decomposition import PCA
from sklearn.preprocessing import normalize

from jaxlogic.atoms.atom import AT_LEAST, AT_MOST, CONTAINS, Atom
from jaxlogic.atoms.english import STOP_WORDS, negated, negation_words, protected_words
from jaxlogic.atoms.pool import AtomPool
from jaxlogic.config.settings import TextSettings
from jaxlogic.data.table import FEWEST_TO_NAME, Name
from jaxlogic.data.token_streams import PhraseFinder, TokenStream, texts_with
from jaxlogic.data.tokens import is_unspaced, join, phrase_tokens, tokenise
from jaxlogic.errors import InputError

# The largest word group that a user may give.
MOST_WORDS = 60
# A group gets an atom for at least 1, 2, 3 and 5 of its members, and for the opposite of each.
NUMBERS = (1, 2, 3, 5)
# A discovered group is named after this many of its most telling members.
_NAMING_WORDS = 3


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
    """A name from the first members, which are the most telling."""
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


def without_words(atom: Atom, kept: Sequence[str]) -> Atom:
    """Restricts a group's atom to the `kept` members, and updates its name if that was generated."""
    has_generated_name = atom.name == group_name(atom.words)
    return replace(
        atom, words=tuple(kept), name=group_name(kept) if has_generated_name and kept else atom.name
    )


MOST_CLASSES = 16  # Groups are discovered for the commonest classes only.
_MOST_DICTIONARY_WORDS = 30_000
_FEWEST_MEMBERS = 3
_MEANING_DIMENSIONS = 192
# Ridge penalties, as numbers of texts, on a word's own effect and on the effect of its meaning.
_OWN_PENALTY, _MEANING_PENALTY = 10.0, 3.0
# A word is telling if its effect is among this share of the dictionary's largest for its outcome.
_TELLING_SHARE = 0.09
_MOST_OWN = (
    1.5  # A word's own effect may raise that of its meaning to this multiple, since it may be luck.
)
# Without vectors, at most about this share of a group's members may be there by chance.
_FALSE_MEMBERS = 1 / 3
# The texts that have a word or a group should have a mean target this many standard deviations above
# that of all texts; with two even classes, a share of two thirds. A word is left out if it falls short by
# a standard error, and a cluster unless it exceeds this by one.
_LEAST_LIFT = 1 / 3


class WordVectors(NamedTuple):
    """A source of meanings.

    Attributes:
        vocabulary: Words that it knows, the commonest first. They may join a group without occurring in
            any training text.
        encode: Gives the `[phrases, width]` vectors of any words or phrases.
    """

    vocabulary: Sequence[str]
    encode: Callable[[Sequence[str]], np.ndarray]

    def meanings(self, phrases: Sequence[str]) -> np.ndarray:
        """Unit vectors of these phrases, in which a few large directions do not drown the others."""
        vectors = normalize(self.encode(phrases))
        reduction = PCA(min(_MEANING_DIMENSIONS, *vectors.shape), svd_solver="covariance_eigh")
        reduced = reduction.fit_transform(vectors)
        return normalize(reduced / (reduction.explained_variance_ + 1e-9) ** 0.25)


class TextRows(NamedTuple):
    """The training rows from which one column's groups are discovered.

    Attributes:
        texts: The column's texts.
        logits: `[rows, outcomes]`, how strongly the backbone believes in each outcome. The outcomes of a
            numeric target are low and high.
        targets: `[rows, outcomes]`, the true outcomes: one-hot classes, or minus and plus the target.
        in_first_half: Marks about half of the rows, with each group of rows on one side.
    """

    texts: np.ndarray
    logits: np.ndarray
    targets: np.ndarray
    in_first_half: np.ndarray


def _ridge(features: LinearOperator | sparse.csr_array, values: np.ndarray) -> np.ndarray:
    """`[features, outcomes]` slopes under a penalty of 1. Of two outcomes, each is minus the other."""
    centred = values - values.mean(axis=0)
    columns = centred.T[1:] if len(centred.T) == 2 else centred.T
    slopes = np.column_stack([lsqr(features, y, damp=1, atol=1e-5, btol=1e-5)[0] for y in columns])
    return slopes * [-1, 1] if len(centred.T) == 2 else slopes


def _agreeing(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Marks the `[words, outcomes]` whose scores on both halves of the rows are clearly positive.

    A word without an effect is as likely to get opposite signs as the same one. So the words with opposite
    signs show how many agree by chance, and the bar is set where those are few (Dai et al., 2023).
    """
    sizes, marks = np.minimum(np.abs(first), np.abs(second)).round(6), np.zeros(first.shape, bool)
    for outcome, (size, one, other) in enumerate(zip(sizes.T, first.T, second.T, strict=True)):
        agrees, differs = (one > 0) & (other > 0), one * other < 0
        order = np.argsort(-size, kind="stable")[: np.count_nonzero(size)]
        # Half of the words that agree by chance do so on a negative effect.
        by_chance = 1 + differs[order].cumsum() / 2
        allowed = order[by_chance <= _FALSE_MEMBERS * agrees[order].cumsum()]
        marks[:, outcome] = agrees & (size >= size[allowed].min(initial=np.inf))
    return marks


@dataclass(frozen=True)
class GroupFinder:
    """Discovers the word groups of one text column.

    Attributes:
        column: Its name.
        rows: Its training rows.
        phrases: The phrases that have atoms. Like single words, they may join a group.
        vectors: The source of meanings, if there is one.
        settings: The limits on groups, and the words that are kept out of them.
        min_support: The fewest rows on which an atom may hold.
    """

    column: Name
    rows: TextRows
    phrases: Sequence[str]
    vectors: WordVectors | None
    settings: TextSettings
    min_support: int

    @cached_property
    def _stream(self) -> TokenStream:
        return TokenStream.of(self.rows.texts)

    @cached_property
    def _texts_with_token(self) -> np.ndarray:
        return texts_with(self._stream.token_counts())

    @cached_property
    def _dictionary(self) -> list[str]:
        """The phrases, the texts' words from the commonest down, and then the words of the vectors."""
        stream = self._stream
        by_frequency = np.argsort(-self._texts_with_token, kind="stable")
        seen = [stream.vocabulary[at] for at in by_frequency if stream.are_words[at]]
        words = dict.fromkeys([*self.phrases, *seen, *(self.vectors or [()])[0]])
        return list(words)[:_MOST_DICTIONARY_WORDS]

    @cached_property
    def _holds(self) -> sparse.csr_array:
        """`[rows, dictionary]`: 1 where a text has the word, other than after a negation."""
        stream, finder = (
            self._stream,
            PhraseFinder([(*phrase_tokens(w),) for w in self._dictionary]),
        )
        starts, words = finder.find(stream)
        plain = ~negated(stream, negation_words(self.settings.negations))[starts]
        return (stream.tally(starts[plain], words[plain], len(self._dictionary)) > 0).astype(float)

    @cached_property
    def _features(self) -> sparse.csr_array:
        """`_holds`, scaled so that a word counts for less in a longer text, and as 1 in an average one."""
        lengths = self._holds.sum(axis=1).clip(1)
        return sparse.csr_array(self._holds.multiply(np.sqrt(lengths.mean() / lengths)[:, None]))

    @cached_property
    def _may_join(self) -> np.ndarray:
        """Marks the dictionary's entries that may be printed as members.

        They are no stop words, name no protected group, and are either common or known to the encoder.
        """
        texts = dict(zip(self._stream.vocabulary, self._texts_with_token.tolist(), strict=True))
        public = {*self.phrases, *(self.vectors.vocabulary if self.vectors else ())}
        given = STOP_WORDS if self.settings.stop_words == "auto" else self.settings.stop_words
        stop = {token for word in given for token in tokenise(word)}
        protected = protected_words(self.settings.protected_words)
        entries = zip(self._dictionary, map(phrase_tokens, self._dictionary), strict=True)
        return np.array(
            [
                (entry in public or texts.get(entry, 0) >= FEWEST_TO_NAME)
                and protected.isdisjoint(tokens)
                and not any(name in entry for name in protected if is_unspaced(entry[0]))
                and not stop.issuperset(tokens)
                for entry, tokens in entries
            ],
            bool,
        )

    @cached_property
    def _meanings(self) -> np.ndarray:
        assert self.vectors is not None
        return self.vectors.meanings(self._dictionary)

    def _effects_of_meaning(self) -> np.ndarray:
        """`[dictionary, outcomes]` effects that follow from the words' vectors; 0 where training disagrees.

        A word's effect on the backbone's logits is fitted as a linear function of its vector, plus a part
        of its own. The first is shared among thousands of words, so it cannot fit the luck of one.
        """
        features, own_scale = self._features, _OWN_PENALTY**-0.5
        meanings, width = self._meanings * _MEANING_PENALTY**-0.5, self._meanings.shape[1]
        by_meaning = features @ meanings
        by_meaning -= by_meaning.mean(axis=0)
        both = LinearOperator(
            (features.shape[0], width + features.shape[1]),
            matvec=lambda w: by_meaning @ w[:width] + features @ (own_scale * w[width:]),
            rmatvec=lambda r: np.concatenate([r @ by_meaning, own_scale * (r @ features)]),
            dtype=float,
        )
        slopes = _ridge(both, self.rows.logits)
        shared, own = meanings @ slopes[:width], own_scale * slopes[width:]
        effects = np.minimum(_MOST_OWN * shared, shared + own) * (shared > 0)
        return np.where(effects >= np.quantile(effects, 1 - _TELLING_SHARE, axis=0), effects, 0)

    def _confirmed_effects(self) -> np.ndarray:
        """`[dictionary, outcomes]` effects on the targets; 0 unless both halves of the rows show them.

        The backbone has learned from both halves, so its beliefs could not confirm anything.
        """
        effects, scores = [], []
        for half in self.rows.in_first_half, ~self.rows.in_first_half:
            features, targets = self._features[half] * _OWN_PENALTY**-0.5, self.rows.targets[half]
            slopes = _ridge(features, targets)
            texts = self._holds[half].sum(axis=0)[:, None]
            effects.append(slopes * _OWN_PENALTY**-0.5)
            scores.append(effects[-1] * (texts + _OWN_PENALTY) / np.sqrt(texts.clip(1)))
        return np.where(_agreeing(*scores), np.mean(effects, axis=0), 0)

    def _lifts(self, holds: sparse.csr_array, outcome: int) -> tuple[np.ndarray, np.ndarray]:
        """For each column of 0 and 1, its rows' mean standardised target, and the standard error of that."""
        targets, texts = self.rows.targets[:, outcome], holds.sum(axis=0).clip(1)
        return (targets - targets.mean()) / (targets.std() + 1e-12) @ holds / texts, texts**-0.5

    def _members(self, effects: np.ndarray, outcome: int, most: int) -> np.ndarray:
        """The entries that argue for an outcome more than for any other, the most telling first."""
        is_own = self._may_join & (effects.argmax(axis=1) == outcome) & (effects[:, outcome] > 0)
        lifts, errors = self._lifts(self._holds, outcome)
        own = np.flatnonzero(is_own & (lifts + errors > _LEAST_LIFT))
        words = {self._dictionary[at] for at in own}
        # With both "good" and "very good" in a group, one occurrence would count twice.
        own = (
            own[[len(words & {*phrases_in(self._dictionary[at])}) == 1 for at in own]]
            if words
            else own
        )
        texts = self._holds.sum(axis=0)[own]
        return own[np.argsort(-effects[own, outcome] * (1 + texts) ** 0.2, kind="stable")[:most]]

    def _clusters(self, members: np.ndarray) -> list[np.ndarray]:
        """Splits an outcome's words by meaning. Each part keeps their order."""
        count = -(-len(members) // self.settings.group_size)
        if self.vectors is None or count < 2:
            return []
        labels = AgglomerativeClustering(count).fit_predict(self._meanings[members])
        return [members[labels == label] for label in dict.fromkeys(labels.tolist())]

    def _counts(self, members: np.ndarray) -> np.ndarray:
        """How many of these words each text has."""
        return self._holds[:, members].sum(axis=1)

    def _is_telling(self, cluster: np.ndarray, outcome: int) -> bool:
        has_any = sparse.csr_array(self._counts(cluster)[:, None].clip(max=1))
        (lift,), (error,) = self._lifts(has_any, outcome)
        return bool(has_any.sum() >= self.min_support and lift - error > _LEAST_LIFT)

    def _atoms_of(self, members: np.ndarray, outcome: int) -> Iterator[Atom]:
        """The atoms of one outcome's groups: each cluster that tells, and the group of all their words."""
        groups = clusters = self._clusters(members)
        if clusters:
            groups = [cluster for cluster in clusters if self._is_telling(cluster, outcome)]
            members = members[np.isin(members, np.concatenate([members[:0], *groups]))]
        if len(groups) != 1:
            # It is named after its first three clusters, so that no cluster has the same name.
            leaders = [cluster[0] for cluster in groups]
            groups = [np.array([*dict.fromkeys([*leaders, *members])], int), *groups]
        for group in groups:
            most = int(np.sort(self._counts(group))[-self.min_support])
            if most and len(group) >= _FEWEST_MEMBERS:
                words = [self._dictionary[at] for at in group]
                yield from (Atom(CONTAINS, self.column, word) for word in words)
                yield from group_atoms(self.column, group_name(words), words, most)

    def atoms(self) -> list[Atom]:
        """The atoms of all groups, and a `contains` atom for each member."""
        if len(self.rows.texts) < 2 * self.min_support or not self._stream.are_words.any():
            return []
        effects = self._confirmed_effects() if self.vectors is None else self._effects_of_meaning()
        outcomes = np.argsort(-self.rows.targets.sum(axis=0), kind="stable")[:MOST_CLASSES]
        most = self.settings.group_size * most_clusters(self.settings, len(outcomes))
        return [
            atom
            for outcome in np.sort(outcomes).tolist()
            for atom in self._atoms_of(self._members(effects, outcome, most), outcome)
        ]


def most_clusters(settings: TextSettings, outcomes: int) -> int:
    """The most clusters for each outcome. More than two outcomes share the number that two would get."""
    return -(-2 * settings.groups // min(max(outcomes, 2), MOST_CLASSES))
