"""The one tokeniser behind word atoms, spans and bans. docs/text.md describes it for users."""

import itertools
import re
import unicodedata
from collections.abc import Iterator, Sequence

import regex

_SCRIPTS = ("Han", "Hiragana", "Katakana", "Thai", "Lao", "Khmer", "Myanmar", "Tibetan")
# The long-vowel marks belong to no script, but only ever occur in Japanese.
_UNSPACED = "[[" + "".join(rf"\p{{{s}}}" for s in _SCRIPTS) + "\u30fc\uff70]&&[\\p{L}\\p{N}]]"
_MARK = "[\\p{M}\uff9e\uff9f]"
_RUN = rf"[[\p{{L}}\p{{N}}_]--{_UNSPACED}][[\p{{L}}\p{{N}}\p{{M}}_]--{_UNSPACED}]*"
_WORD = regex.compile(f"{_UNSPACED}{_MARK}*|{_RUN}(?:['\u2019]{_RUN})*", regex.V1)
_TOKEN = regex.compile(rf"{_WORD.pattern}|[^\s\x1c-\x1f]", regex.V1)
_IS_UNSPACED = regex.compile(_UNSPACED, regex.V1)
_ASCII_TOKEN = re.compile(r"\w+(?:'\w+)*|\S")  # The same on ASCII, and several times faster.


def _normalise(token: str) -> str:
    if token.isascii():
        return token.lower()
    if not _WORD.match(token):
        return token  # A sign such as the trade mark must not turn into a word.
    folded = unicodedata.normalize("NFKC", unicodedata.normalize("NFKC", token).casefold())
    folded = folded.replace("\u2019", "'")
    # A few characters, such as one half, expand to several tokens; they stay as they are.
    return folded if _WORD.fullmatch(folded) else token


def tokenise(text: str) -> list[str]:
    """Splits a text into normalised words, and one token for each other non-space character.

    >>> tokenise("Don't go, CAFÉ 料理")
    ["don't", 'go', ',', 'café', '料', '理']
    """
    if text.isascii():
        return _ASCII_TOKEN.findall(text.lower())
    return [_normalise(token) for token in _TOKEN.findall(text)]


def is_word(token: str) -> bool:
    """Whether a token is a word, and not punctuation or a symbol."""
    return _WORD.match(token) is not None


def has_words(text: str) -> bool:
    """Whether a text contains at least one word."""
    return _WORD.search(text) is not None


def is_unspaced(token: str) -> bool:
    """Whether a token is a character of a script that is written without spaces."""
    return not token.isascii() and _IS_UNSPACED.match(token) is not None


def join(tokens: Sequence[str]) -> str:
    """Tokens as a phrase."""
    return ("" if all(map(is_unspaced, tokens)) else " ").join(tokens)


def find_spans(text: str, phrases: Sequence[Sequence[str]]) -> Iterator[tuple[int, int, int]]:
    """Yields (phrase index, start, end) for each occurrence, as character offsets into `text`."""
    return (place[:3] for place in find_places(text, phrases))


def find_places(text: str, phrases: Sequence[Sequence[str]]) -> Iterator[tuple[int, int, int, int]]:
    """Like `find_spans`, but also yields the index of each occurrence's first token."""
    pattern = _ASCII_TOKEN if text.isascii() else _TOKEN
    matches: list[re.Match[str] | regex.Match[str]] = list(pattern.finditer(text))
    tokens = [_normalise(match[0]) for match in matches]
    firsts = {phrase[0] for phrase in phrases}
    for at, token in enumerate(tokens):
        for number, phrase in enumerate(phrases if token in firsts else ()):
            if tokens[at : at + len(phrase)] == list(phrase):
                yield number, matches[at].start(), matches[at + len(phrase) - 1].end(), at


def delete_phrases(text: str, phrases: Sequence[Sequence[str]]) -> str:
    """Removes the phrases from a text, and normalises its spacing so that they leave no trace.

    >>> delete_phrases("Las Vegas food,  in las vegas.", [["las", "vegas"]])
    'food, in.'
    """
    pattern = _ASCII_TOKEN if text.isascii() else _TOKEN
    lasts = {phrase[-1] for phrase in phrases}
    longest_first = sorted(map(list, phrases), key=len, reverse=True)
    written: list[str] = []
    tokens: list[str] = []
    # Use a stack, because deleting one phrase can join its neighbours into another.
    for token in pattern.findall(text):
        written.append(token)
        tokens.append(_normalise(token))
        for phrase in longest_first if tokens[-1] in lasts else ():
            if tokens[-len(phrase) :] == phrase:
                del tokens[-len(phrase) :], written[-len(phrase) :]
                break
    pieces = written[:1]
    for before, token in itertools.pairwise(written):
        close = token in ".,!?;:)" or (is_unspaced(before) and is_unspaced(token))
        pieces.append(token if close else f" {token}")
    return "".join(pieces)
