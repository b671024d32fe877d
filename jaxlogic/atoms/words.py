"""The atoms of text columns: finding and evaluating them."""

import itertools
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from scipy import sparse

from jaxlogic.atoms.atom import CONTAINS, LACKS, TWICE, Atom
from jaxlogic.atoms.stopwords import STOP_WORDS
from jaxlogic.config import TextSettings
from jaxlogic.data.table import Cells, Name
from jaxlogic.data.tokens import find_spans, is_unspaced, is_word, join, tokenise

Phrase = tuple[str, ...]
# What is left of `&amp;` or `&#39;` in scraped text is no word.
_ENTITY = re.compile(r"\b(amp|quot|apos|lt|gt|nbsp|(?<=#)\d+);")


class WordMatcher:
    """Evaluates one column's word atoms."""

    def __init__(self, atoms: Sequence[Atom]) -> None:
        self._count = len(atoms)
        self._lacks = [at for at, atom in enumerate(atoms) if atom.op == LACKS]
        # By the phrase's length, then the phrase: the atoms that need it once, and twice.
        self._lines: dict[int, dict[Any, tuple[list[int], list[int]]]] = defaultdict(dict)
        for at, atom in enumerate(atoms):
            phrase = tuple(tokenise(atom.value))
            key = phrase[0] if len(phrase) == 1 else phrase
            self._lines[len(phrase)].setdefault(key, ([], []))[atom.op == TWICE].append(at)

    def __call__(self, cells: Cells) -> np.ndarray:
        """The truth `[atoms, rows]`. Nothing holds of a text without words, not even `lacks`."""
        lines: list[int] = []
        ends, worded = [], []
        for text in cells.values:
            tokens = tokenise(text)
            for length, known in self._lines.items():
                phrases = tokens if length == 1 else _runs(tokens, length)
                for key, times in Counter(filter(known.__contains__, phrases)).items():
                    once, twice = known[key]
                    lines += once + twice if times > 1 else once
            ends.append(len(lines))
            worded.append(any(map(is_word, tokens)))
        truth = np.zeros((self._count, len(ends)), bool)
        truth[lines, np.repeat(np.arange(len(ends)), np.diff([0, *ends]))] = True
        truth[self._lacks] = ~truth[self._lacks] & np.array(worded, bool)
        return truth


def _runs(tokens: list[str], length: int) -> Iterable[Phrase]:
    return zip(*(tokens[start:] for start in range(length)), strict=False)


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


def _commonest(counts: Counter[Any], fewest: int, most: int) -> list[Any]:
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
    once: Counter[str] = Counter()
    twice: Counter[str] = Counter()
    entities: Counter[str] = Counter()
    for text in cells.values:
        counts = Counter(tokenise(text))
        once.update(counts.keys())
        entities.update({*_ENTITY.findall(text)} if ";" in counts else ())
        twice.update(token for token, times in counts.items() if times > 1)
    common = {token for token, texts in once.items() if texts >= min_support and is_word(token)}
    common -= {token for token, texts in entities.items() if texts > 0.8 * once[token]}
    pairs: Counter[Phrase] = Counter()
    for text in cells.values:
        pairs.update(
            {p for p in itertools.pairwise(tokenise(text)) if p[0] in common and p[1] in common}
        )

    # Without spaces, a pair of characters is the nearest thing to a word.
    units = Counter({word: once[word] for word in common - stop})
    units.update({join(p): n for p, n in pairs.items() if is_unspaced(p[0]) and is_unspaced(p[1])})
    words = [w for w in _commonest(units, min_support, settings.max_words) if w not in given]
    repeated = _commonest(Counter({w: twice[w] for w in words}), min_support, settings.max_repeats)
    spaced = Counter(
        {p: n for p, n in pairs.items() if join(p) not in units and stop.isdisjoint(p)}
    )
    phrases = _commonest(spaced, min_support, 4 * settings.max_phrases)
    if phrases:
        guide = Cells(cells.values[labelled], cells.missing[labelled])
        news = _added_information(name, phrases, guide, values[labelled])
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
    name: Name, phrases: list[Phrase], cells: Cells, values: np.ndarray
) -> np.ndarray:
    """How far each phrase's mean target lies from that of the nearer of its words, times its rows."""
    words = {
        word: at for at, word in enumerate(sorted({w for p in phrases for w in p}), len(phrases))
    }
    matcher = WordMatcher([Atom(CONTAINS, name, text) for text in [*map(join, phrases), *words]])
    parts = (
        Cells(cells.values[at : at + 2048], cells.missing[:0]) for at in range(0, len(values), 2048)
    )
    truth = sparse.hstack([sparse.csr_array(matcher(part)) for part in parts]).astype(np.float32)
    rows = truth.sum(axis=1)
    means = truth @ values / np.maximum(rows, 1)[:, None]
    own = means[: len(phrases), None]
    distance = np.square(own - means[[[words[word] for word in phrase] for phrase in phrases]]).sum(
        axis=-1
    )
    return rows[: len(phrases)] * distance.min(axis=1)
