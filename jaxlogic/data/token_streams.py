"""Many texts as one array of token numbers, in which phrases are counted without a Python loop."""

import contextlib
import itertools
from array import array
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from scipy import sparse

from jaxlogic.data.tokens import WORD_RULES, WordRules, is_word, tokenise

Phrase = tuple[str, ...]
_MOST_REMEMBERED_TOKENS = 1 << 23


class _TokenMemory:
    """Gives each token a number, and remembers the numbers of the texts that it has read."""

    def __init__(self) -> None:
        self._forget()

    def _forget(self) -> None:
        self._numbers = defaultdict(itertools.count(1).__next__, {"": 0})
        self._texts, self._size = dict[tuple[str, WordRules], bytes](), 0

    def _packed(self, text: str, word_rules: WordRules) -> bytes:
        if (key := (text, word_rules)) not in self._texts:
            numbers = array("i", map(self._numbers.__getitem__, (*tokenise(*key), "")))
            self._texts[key], self._size = numbers.tobytes(), self._size + len(numbers)
        return self._texts[key]

    def read(self, texts: Iterable[str], word_rules: WordRules) -> tuple[list[str], np.ndarray]:
        """The `vocabulary` and the `numbers` of a stream. They do not depend on earlier texts."""
        packed = (self._packed(text, word_rules) for text in texts)
        numbers = np.frombuffer(b"".join([bytes(4), *packed]), np.int32)
        numbers, used = pd.factorize(numbers)
        tokens = list(self._numbers)
        if self._size > _MOST_REMEMBERED_TOKENS:
            self._forget()
        return [tokens[at] for at in used.tolist()], numbers[1:].astype(np.int32)


_MEMORY: ContextVar[_TokenMemory | None] = ContextVar("token memory", default=None)


@contextlib.contextmanager
def remembering_tokens() -> Iterator[None]:
    """Within this block, a text is tokenised only once. A fit reads its texts about five times."""
    token = _MEMORY.set(_TokenMemory())
    try:
        yield
    finally:
        _MEMORY.reset(token)


@dataclass(frozen=True)
class TokenStream:
    """Tokenised texts, concatenated into one array.

    Attributes:
        vocabulary: The distinct tokens. Entry 0 is the empty string, which marks the end of each
            text.
        numbers: Each token's position in the vocabulary.
        rows: The index of the text that each token belongs to.
        texts: How many texts there are.
    """

    vocabulary: list[str]
    numbers: np.ndarray
    rows: np.ndarray
    texts: int

    @classmethod
    def of(cls, texts: Iterable[str], word_rules: WordRules = WORD_RULES) -> "TokenStream":
        """Tokenises the texts."""
        vocabulary, numbers = (_MEMORY.get() or _TokenMemory()).read(texts, word_rules)
        ends = numbers == 0
        return cls(vocabulary, numbers, ends.cumsum(dtype=np.int32) - ends, int(ends.sum()))

    @cached_property
    def are_words(self) -> np.ndarray:
        """A mask of the vocabulary entries that are words, and not punctuation or symbols."""
        return np.fromiter(map(is_word, self.vocabulary), bool)

    def worded(self) -> np.ndarray:
        """A mask of the texts that contain at least one word."""
        return np.bincount(self.rows[self.are_words[self.numbers]], minlength=self.texts) > 0

    def tally(self, places: np.ndarray, kinds: np.ndarray, width: int) -> sparse.csr_array:
        """Counts occurrences per text, as a `[texts, width]` matrix.

        Occurrence `i` is at stream position `places[i]`, and is counted in column `kinds[i]`.
        """
        ones = np.ones(len(places), np.int32)
        return sparse.csr_array((ones, (self.rows[places], kinds)), (self.texts, width))

    def token_counts(self) -> sparse.csr_array:
        """`[texts, vocabulary]`: how often each token is in each text."""
        places = np.flatnonzero(self.numbers).astype(np.int32)
        return self.tally(places, self.numbers[places], len(self.vocabulary))

    def pair_counts(self, among: np.ndarray) -> tuple[np.ndarray, sparse.csr_array]:
        """Counts the pairs of adjacent tokens that are both in the vocabulary mask `among`.

        Returns the distinct pairs as `[pairs, 2]` token numbers, and their `[texts, pairs]` counts.
        """
        marked = among[self.numbers] & (self.numbers > 0)
        size = len(self.vocabulary)
        places = np.flatnonzero(marked[:-1] & marked[1:]).astype(np.int32)
        keys = self.numbers[places].astype(np.int64) * size + self.numbers[places + 1]
        kinds, distinct = pd.factorize(keys)
        return np.column_stack(np.divmod(distinct, size)), self.tally(places, kinds, len(distinct))


def texts_with(counts: sparse.csr_array, times: int = 1) -> np.ndarray:
    """For each column of a matrix of per-text counts, how many texts have at least `times`."""
    return np.bincount(counts.indices[counts.data >= times], minlength=counts.shape[1])


class PhraseFinder:
    """Finds distinct phrases of any length, by walking their prefix tree one token at a time."""

    def __init__(self, phrases: Sequence[Phrase]) -> None:
        self._count = len(phrases)
        self._tokens = {
            token: n for n, token in enumerate(dict.fromkeys(itertools.chain(*phrases)), 1)
        }
        # Each node of the tree is a prefix of a phrase. A one-token prefix has its token's number,
        # and longer prefixes are numbered from `_base` up.
        self._base, edges = len(self._tokens) + 1, dict[int, int]()
        ends = []
        for first, *rest in phrases:
            node = self._tokens[first]
            for token in rest:
                node = edges.setdefault(
                    node * self._base + self._tokens[token], self._base + len(edges)
                )
            ends.append(node)
        self._edges = pd.Index(np.fromiter(edges, np.int64))
        # pandas builds the hash table on first use. Do that now, so that threads cannot race to
        # build it.
        self._edges.get_indexer([0])
        self._phrases = np.full(self._base + len(edges), -1, np.int32)
        self._phrases[ends] = np.arange(len(ends))
        self._grows = np.zeros(len(self._phrases), bool)
        self._grows[self._edges // self._base] = True

    def find(self, stream: TokenStream) -> tuple[np.ndarray, np.ndarray]:
        """Each occurrence: where in the stream it starts, and which phrase it is."""
        phrase_token_numbers = np.fromiter(
            map(self._tokens.get, stream.vocabulary, itertools.repeat(0)), np.int32
        )
        tokens = phrase_token_numbers[stream.numbers]
        starts = np.flatnonzero(tokens)
        nodes, found = tokens[starts].astype(np.int64), []
        for length in itertools.count(1):
            phrases = self._phrases[nodes]
            found.append((starts[phrases >= 0], phrases[phrases >= 0]))
            starts, nodes = starts[self._grows[nodes]], nodes[self._grows[nodes]]
            if not len(nodes):
                break
            edges = self._edges.get_indexer(nodes * self._base + tokens[starts + length])
            starts, nodes = starts[edges >= 0], self._base + edges[edges >= 0]
        starts, phrases = map(np.concatenate, zip(*found, strict=True))
        return starts, phrases

    def counts(self, stream: TokenStream) -> sparse.csr_array:
        """`[texts, phrases]`: how often each phrase is in each text."""
        return stream.tally(*self.find(stream), self._count)
