"""The atoms of text columns: finding and evaluating them."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from jaxlogic.atoms.atom import CONTAINS, LACKS, TWICE, Atom
from jaxlogic.atoms.stopwords import STOP_WORDS
from jaxlogic.config import TextSettings
from jaxlogic.data.table import Cells, Name
from jaxlogic.data.token_streams import Phrase, PhraseFinder, TokenStream, texts_with
from jaxlogic.data.tokens import find_spans, is_unspaced, join, tokenise

# What is left of `&amp;` or `&#39;` in scraped text is no word.
_ENTITY = re.compile(r"\b(amp|quot|apos|lt|gt|nbsp|(?<=#)\d+);")


class WordMatcher:
    """Evaluates one column's word atoms."""

    def __init__(self, atoms: Sequence[Atom]) -> None:
        phrases = [tuple(tokenise(atom.value)) for atom in atoms]
        distinct = {phrase: at for at, phrase in enumerate(dict.fromkeys(phrases))}
        self._finder, self._phrases = (
            PhraseFinder(list(distinct)),
            np.array([*map(distinct.get, phrases)]),
        )
        self._fewest = np.array([1 + (atom.op == TWICE) for atom in atoms])
        self._lacks = [at for at, atom in enumerate(atoms) if atom.op == LACKS]

    def __call__(self, cells: Cells) -> np.ndarray:
        """The truth `[atoms, rows]`. Nothing holds of a text without words, not even `lacks`."""
        stream = TokenStream.of(cells.values)
        times = self._finder.counts(stream)[:, self._phrases].tocoo()
        truth = np.zeros((len(self._phrases), stream.texts), bool)
        truth[times.col, times.row] = times.data >= self._fewest[times.col]
        if self._lacks:
            truth[self._lacks] = ~truth[self._lacks] & stream.worded()
        return truth


def word_spans(atoms: Iterable[Atom], texts: dict[Name, str]) -> list[dict[str, Any]]:
    """Where a rule's words stand in one row's texts: `text[start:end]` is each occurrence."""
    spans = []
    leaves = [leaf for atom in atoms for leaf in atom.leaves() if leaf.op in (CONTAINS, TWICE)]
    for column, text in texts.items():
        values = list(dict.fromkeys(leaf.value for leaf in leaves if leaf.column == column))
        found = find_spans(text, [tokenise(value) for value in values]) if values else ()
        spans += [
            {"column": column, "value": values[at], "start": a, "end": b} for at, a, b in found
        ]
    return spans


def _commonest(counts: Mapping[Any, int], fewest: int, most: int) -> list[Any]:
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
    neighbours, pair_counts = stream.pair_counts(common)
    pairs = {
        (tokens[first], tokens[second]): texts
        for (first, second), texts in zip(
            neighbours.tolist(), texts_with(pair_counts).tolist(), strict=True
        )
        if texts >= min_support
    }

    # Without spaces, a pair of characters is the nearest thing to a word.
    units = {
        tokens[at]: once[tokens[at]] for at in np.flatnonzero(common) if tokens[at] not in stop
    }
    units |= {join(p): n for p, n in pairs.items() if is_unspaced(p[0]) and is_unspaced(p[1])}
    words = [w for w in _commonest(units, min_support, settings.max_words) if w not in given]
    repeated = _commonest({w: twice.get(w, 0) for w in words}, min_support, settings.max_repeats)
    spaced = {p: n for p, n in pairs.items() if join(p) not in units and stop.isdisjoint(p)}
    phrases = _commonest(spaced, min_support, 4 * settings.max_phrases)
    if phrases:
        news = _added_information(phrases, stream, labelled, values[labelled])
        best = np.sort(np.argsort(-news, kind="stable")[: settings.max_phrases])
        # A phrase must differ from its words by two standard errors, or it is a pair by chance.
        phrases = [phrases[at] for at in best if news[at] > 4 * values.var(axis=0).sum()]
    return [
        *(Atom(CONTAINS, name, word) for word in words),
        *(Atom(CONTAINS, name, join(phrase)) for phrase in phrases),
        *(Atom(TWICE, name, word) for word in repeated),
        *(Atom(LACKS, name, word) for word in (words[: settings.max_lacks])),
    ]


def _added_information(
    phrases: list[Phrase], stream: TokenStream, labelled: np.ndarray, values: np.ndarray
) -> np.ndarray:
    """How far each phrase's mean target lies from that of the nearer of its words, times its rows."""
    words = {
        word: at for at, word in enumerate(sorted({w for p in phrases for w in p}), len(phrases))
    }
    finder = PhraseFinder([*phrases, *((word,) for word in words)])
    truth = (finder.counts(stream)[labelled] > 0).T.astype(np.float32)
    rows = truth.sum(axis=1)
    means = truth @ values / np.maximum(rows, 1)[:, None]
    own = means[: len(phrases), None]
    distance = np.square(own - means[[[words[word] for word in phrase] for phrase in phrases]]).sum(
        axis=-1
    )
    return rows[: len(phrases)] * distance.min(axis=1)
