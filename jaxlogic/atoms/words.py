"""The atoms of text columns: finding and evaluating them."""

import itertools
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import TypeVar

import numpy as np
from scipy import sparse

from jaxlogic.atoms.atom import AT_LEAST, AT_MOST, CONTAINS, LACKS, TWICE, Atom
from jaxlogic.atoms.english import STOP_WORDS, negated, negation_words
from jaxlogic.config.settings import TextSettings
from jaxlogic.data.table import Cells, Name
from jaxlogic.data.token_streams import Phrase, PhraseFinder, TokenStream, texts_with
from jaxlogic.data.tokens import WordRules, is_unspaced, join, phrase_tokens, tokenise

# Stop words and symbols normally get no atom. They do if they explain this share of the target's
# variance: the first value is for a single token, and the second for a pair that contains one.
_DECISIVE_TOKEN_R_SQUARED, _DECISIVE_PAIR_R_SQUARED = 0.05, 0.03
# Remnants of HTML entities in scraped text, such as `&amp;` or `&#39;`, are not words.
_ENTITY = re.compile(r"\b(amp|quot|apos|lt|gt|nbsp|(?<=#)\d+);")


_Term = TypeVar("_Term", str, Phrase)


class WordMatcher:
    """Evaluates one column's word atoms and word groups."""

    def __init__(self, atoms: Sequence[Atom], word_rules: WordRules) -> None:
        self._word_rules = word_rules
        members = [[tuple(phrase_tokens(phrase)) for phrase in atom.phrases] for atom in atoms]
        phrases = {phrase: at for at, phrase in enumerate(dict.fromkeys(itertools.chain(*members)))}
        self._finder = PhraseFinder(list(phrases))
        # `_members` is a `[2 * phrases, atoms]` matrix of the phrases that each atom counts. Its
        # first half stands for "occurs at least once", and its second half for "occurs at least
        # twice".
        pairs = [
            (phrases[phrase] + len(phrases) * (atom.op == TWICE), at)
            for at, atom in enumerate(atoms)
            for phrase in members[at]
        ]
        places = tuple(np.array(pairs, int).reshape(-1, 2).T)
        self._members = sparse.csr_array(
            (np.ones(len(pairs), np.int32), places), (2 * len(phrases), len(atoms))
        )
        needed = {AT_LEAST: 0, AT_MOST: 1}
        self._fewest = np.array(
            [atom.value + needed[atom.op] if atom.op in needed else 1 for atom in atoms]
        )
        self._absent = np.array([atom.op in (LACKS, AT_MOST) for atom in atoms])

    def _reaching_count(
        self, stream: TokenStream, starts: np.ndarray, phrases: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The (atom, row) indices at which a text contains at least the atom's number of phrases."""
        times = stream.tally(starts, phrases, self._members.shape[0] // 2)
        found = (sparse.hstack([times > 0, times > 1], format="csr") @ self._members).tocoo()
        enough = found.data >= self._fewest[found.col]
        return found.col[enough], found.row[enough]

    def __call__(self, cells: Cells, negations: frozenset[str] = frozenset()) -> np.ndarray:
        """Returns the truth of each atom on each text, as `[atoms, rows]`.

        Atoms that test for absence, such as `lacks`, are false on a text without words. With
        `negations`, negated occurrences do not count towards atoms that test for presence.
        """
        stream = TokenStream.of(cells.values, self._word_rules)
        starts, phrases = self._finder.find(stream)
        truth = np.zeros((len(self._absent), stream.texts), bool)
        plain = ~negated(stream, negations)[starts] if negations else slice(None)
        truth[self._reaching_count(stream, starts[plain], phrases[plain])] = True
        if self._absent.any():
            atoms, rows = self._reaching_count(stream, starts, phrases)
            truth[self._absent] = stream.worded()
            truth[atoms[self._absent[atoms]], rows[self._absent[atoms]]] = False
        return truth


def _decisive(counts: sparse.csr_array, values: np.ndarray, share: float) -> np.ndarray:
    """A mask of the columns of `counts` whose presence explains `share` of an output's variance.

    With few rows the bar is raised to `16 / rows`, which is four standard errors of a correlation.
    """
    holds, rows = (counts > 0).astype(np.float32), len(values)
    scaled = (values - values.mean(axis=0)) / (values.std(axis=0) + 1e-12)
    having = holds.sum(axis=0)
    explained = np.square(holds.T @ scaled).max(axis=1) / np.maximum(having * (rows - having), 1)
    return explained > max(share, 16 / rows)


def _commonest(counts: Mapping[_Term, int], fewest: int, most: int) -> list[_Term]:
    frequent = [(-count, key) for key, count in counts.items() if count >= fewest]
    return [key for _, key in sorted(frequent)[:most]]


def find_words(
    name: Name,
    cells: Cells,
    values: np.ndarray,
    labelled: np.ndarray,
    settings: TextSettings,
    min_support: int,
) -> list[Atom]:
    """Proposes a text column's atoms: frequent words, repeated words and telling phrases.

    Args:
        name: The column.
        cells: Its training texts.
        values: `[rows, outputs]`, one-hot classes or the target.
        labelled: The rows whose targets may guide the choice of phrases.
        settings: The limits and the stop list.
        min_support: The fewest texts that an atom may hold on.
    """
    given = STOP_WORDS if settings.stop_words == "auto" else settings.stop_words
    stop = {token for word in given for token in tokenise(word)}
    stream = TokenStream.of(cells.values)
    tokens, counts = stream.vocabulary, stream.token_counts()
    once, twice = (
        dict(zip(tokens, texts_with(counts, times).tolist(), strict=True)) for times in (1, 2)
    )
    entities = Counter(
        name for text in cells.values if ";" in text for name in {*_ENTITY.findall(text)}
    )
    common = stream.are_words & [
        min_support <= n and entities[token] <= 0.8 * n for token, n in once.items()
    ]
    frequent = np.array([texts >= min_support for texts in once.values()])
    decides = (
        frequent
        & _decisive(counts[labelled], values[labelled], _DECISIVE_TOKEN_R_SQUARED)
        & settings.decisive_tokens
    )
    neighbours, pair_counts = stream.pair_counts(common | decides)
    decisive_pairs = neighbours[
        _decisive(pair_counts[labelled], values[labelled], _DECISIVE_PAIR_R_SQUARED)
    ].tolist()
    exempt_pairs: set[Phrase] = set()
    # Predictive tokens are exempt from the built-in stop list, but never from the user's own.
    if settings.stop_words == "auto" and settings.decisive_tokens:
        stop -= {tokens[at] for at in np.flatnonzero(decides)}
        exempt_pairs = {(tokens[first], tokens[second]) for first, second in decisive_pairs}
    pairs = {
        (tokens[first], tokens[second]): texts
        for (first, second), texts in zip(
            neighbours.tolist(), texts_with(pair_counts).tolist(), strict=True
        )
        if texts >= min_support
    }

    # In scripts that are written without spaces, a pair of characters is treated as a word.
    units = {
        tokens[at]: once[tokens[at]]
        for at in np.flatnonzero(common | decides)
        if tokens[at] not in stop
    }
    units |= {join(p): n for p, n in pairs.items() if is_unspaced(p[0]) and is_unspaced(p[1])}
    words = [
        w
        for w in _commonest(units, min_support, settings.max_words)
        if w not in stop and (settings.stop_words == "auto" or w not in given)
    ]
    repeated = _commonest({w: twice.get(w, 0) for w in words}, min_support, settings.max_repeats)
    spaced: dict[Phrase, int] = {
        p: n
        for p, n in pairs.items()
        if join(p) not in units and (stop.isdisjoint(p) or p in exempt_pairs)
    }
    phrases = _commonest(spaced, min_support, 4 * settings.max_phrases)
    if phrases:
        information = _added_information(phrases, stream, labelled, values[labelled])
        best = np.sort(np.argsort(-information, kind="stable")[: settings.max_phrases])
        # Keep a phrase only if its mean target differs from that of its words by two standard
        # errors.
        phrases = [phrases[at] for at in best if information[at] > 4 * values.var(axis=0).sum()]
    if settings.max_phrases:
        phrases += _negated_phrases(
            stream,
            negation_words(settings.negations),
            set(words),
            min_support,
            settings.max_phrases // 4,
        )
    return [
        *(Atom(CONTAINS, name, word) for word in words),
        *(Atom(CONTAINS, name, join(phrase)) for phrase in phrases),
        *(Atom(TWICE, name, word) for word in repeated),
        *(Atom(LACKS, name, word) for word in (words[: settings.max_lacks])),
    ]


def _negated_phrases(
    stream: TokenStream, negations: frozenset[str], words: set[str], fewest: int, most: int
) -> list[Phrase]:
    """The most frequent phrases from a negation to a word in its scope, such as "not very good"."""
    is_negated, tokens = negated(stream, negations), stream.vocabulary
    found: Counter[Phrase] = Counter()
    for end in np.flatnonzero(is_negated).tolist():
        start = next(at for at in range(end, -1, -1) if not is_negated[at])
        if tokens[stream.numbers[end]] in words:
            found[tuple(tokens[number] for number in stream.numbers[start : end + 1])] += 1
    return _commonest(found, fewest, most)


def _added_information(
    phrases: list[Phrase], stream: TokenStream, labelled: np.ndarray, values: np.ndarray
) -> np.ndarray:
    """Scores how much each phrase says about the target beyond what its words say.

    The score is the squared distance from the phrase's mean target to the closest mean target of
    one of its words, times the number of rows that contain the phrase.
    """
    words = {
        word: at for at, word in enumerate(sorted({w for p in phrases for w in p}), len(phrases))
    }
    finder = PhraseFinder([*phrases, *((word,) for word in words)])
    truth = (finder.counts(stream)[labelled] > 0).T.astype(np.float32)
    rows = truth.sum(axis=1)
    means = truth @ values / np.maximum(rows, 1)[:, None]
    phrase_means = means[: len(phrases), None]
    distance = np.square(
        phrase_means - means[[[words[word] for word in phrase] for phrase in phrases]]
    ).sum(axis=-1)
    return rows[: len(phrases)] * distance.min(axis=1)
