"""The one tokeniser behind word atoms, spans and bans. docs/text.md describes it for users."""

import itertools
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import regex

from jaxlogic.data.literals import without_turkish_dots

_SCRIPTS = ("Han", "Hiragana", "Katakana", "Thai", "Lao", "Khmer", "Myanmar", "Tibetan")
# The long-vowel marks belong to no script, but only ever occur in Japanese.
_UNSPACED = "[[" + "".join(rf"\p{{{s}}}" for s in _SCRIPTS) + "\u30fc\uff70]&&[\\p{L}\\p{N}]]"
_MARK = "[\\p{M}\uff9e\uff9f]"
_RUN = rf"[[\p{{L}}\p{{N}}_]--{_UNSPACED}][[\p{{L}}\p{{N}}\p{{M}}_]--{_UNSPACED}]*"
_WORD = regex.compile(f"{_UNSPACED}{_MARK}*|{_RUN}(?:['\u2019]{_RUN})*", regex.V1)
_TOKEN = regex.compile(rf"{_WORD.pattern}|[^\s\x1c-\x1f]", regex.V1)
_IS_UNSPACED = regex.compile(_UNSPACED, regex.V1)
_ASCII_TOKEN = re.compile(r"\w+(?:'\w+)*|\S")  # The same on ASCII, and several times faster.
# The words of French, Italian and Catalan that lose their last vowel before another, as in "l'erreur".
_ELIDED_WORDS = (
    "c d j l m n s t v qu jusqu lorsqu puisqu quoiqu quelqu presqu entr un all dall dell nell sull "
    "coll gl agl dagl degl negl sugl quest quell bell buon grand sant mezz tutt senz anch neanch "
    "nessun alcun ciascun qualcun qualcos nient com cos dov quand quant vent trent"
)
_ELISION_MARK = "['\u2019][aeiouyh0-9\u00c0-\u00c6\u00c8-\u00cf\u00d2-\u00dd\u0152]"
_MAY_HAVE_ELISION = re.compile(_ELISION_MARK, re.IGNORECASE)
ELIDED = f"(?i:(?:{_ELIDED_WORDS.replace(' ', '|')})(?={_ELISION_MARK}))"
_TOKEN_OR_ELIDED = regex.compile(f"{ELIDED}|{_TOKEN.pattern}", regex.V1)


class WordRules(NamedTuple):
    """How texts are split and normalised. A model keeps the rules by which its words were counted.

    Attributes:
        splits_elisions: Whether "l'erreur" is three tokens, and not one.
        ignores_turkish_dots: Whether the dotted and the dotless i are one letter.
    """

    splits_elisions: bool = True
    ignores_turkish_dots: bool = True


WORD_RULES = WordRules()
_AS_STORED = WordRules(False, False)  # These leave alone a phrase that any rules have normalised.


def _pattern(text: str, rules: WordRules) -> "re.Pattern[str] | regex.Pattern[str]":
    """The quickest pattern that finds this text's tokens."""
    if rules.splits_elisions and _MAY_HAVE_ELISION.search(text):
        return _TOKEN_OR_ELIDED
    return _ASCII_TOKEN if text.isascii() else _TOKEN


def _normalise(token: str, rules: WordRules) -> str:
    if token.isascii():
        return token.lower()
    if rules.splits_elisions and token == "\u2019":
        return "'"
    if not _WORD.match(token):
        return token  # A sign such as the trade mark must not turn into a word.
    folded = unicodedata.normalize("NFKC", unicodedata.normalize("NFKC", token).casefold())
    folded = folded.replace("\u2019", "'")
    folded = without_turkish_dots(folded) if rules.ignores_turkish_dots else folded
    # A few characters, such as one half, expand to several tokens; they stay as they are.
    return folded if _WORD.fullmatch(folded) else token


def tokenise(text: str, rules: WordRules = WORD_RULES) -> list[str]:
    """Splits a text into normalised words, and one token for each other non-space character.

    >>> tokenise("Don't go, CAFÉ 料理 l'erreur")
    ["don't", 'go', ',', 'café', '料', '理', 'l', "'", 'erreur']
    """
    if (pattern := _pattern(text, rules)) is _ASCII_TOKEN:
        return pattern.findall(text.lower())
    return [_normalise(token, rules) for token in pattern.findall(text)]


def phrase_tokens(phrase: str) -> list[str]:
    """Undoes `join`, whichever way the tokens were split."""
    return tokenise(phrase, _AS_STORED)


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


class Place(NamedTuple):
    """One occurrence of a phrase: `text[start:end]`, which begins at the text's token `first_token`."""

    phrase: int
    start: int
    end: int
    first_token: int


def find_places(text: str, phrases: Sequence[Sequence[str]], rules: WordRules) -> Iterator[Place]:
    """Yields each occurrence of each phrase, from the start of the text."""
    matches: list[re.Match[str] | regex.Match[str]] = [*_pattern(text, rules).finditer(text)]
    tokens = [_normalise(match[0], rules) for match in matches]
    by_first_token = defaultdict(list)
    for number, phrase in enumerate(phrases):
        by_first_token[phrase[0]].append((number, list(phrase)))
    for at, token in enumerate(tokens):
        for number, phrase in by_first_token.get(token, ()):
            if tokens[at : at + len(phrase)] == phrase:
                yield Place(number, matches[at].start(), matches[at + len(phrase) - 1].end(), at)


def without_each(text: str, sets: Sequence[Sequence[str]], rules: WordRules) -> list[str]:
    """For each set of phrases, the text without their occurrences. All else stays as it is written.

    >>> without_each("Good food, good view", [["good"], ["view", "food"]], WORD_RULES)
    [' food,  view', 'Good , good ']
    """
    phrases = list(dict.fromkeys(itertools.chain(*sets)))
    places = list(find_places(text, [*map(phrase_tokens, phrases)], rules)) if phrases else []
    variants = []
    for removed in sets:
        pieces, done = [], 0
        for place in (place for place in places if phrases[place.phrase] in removed):
            pieces.append(text[done : place.start])
            done = max(done, place.end)
        variants.append("".join([*pieces, text[done:]]))
    return variants


def delete_phrases(text: str, phrases: Sequence[Sequence[str]], rules: WordRules) -> str:
    """Removes the phrases from a text, and normalises its spacing so that they leave no trace.

    >>> delete_phrases("Las Vegas food,  in las vegas.", [["las", "vegas"]], WORD_RULES)
    'food, in.'
    """
    lasts = {phrase[-1] for phrase in phrases}
    longest_first = sorted(map(list, phrases), key=len, reverse=True)
    written: list[str] = []
    tokens: list[str] = []
    # Use a stack, because deleting one phrase can join its neighbours into another.
    for token in _pattern(text, rules).findall(text):
        written.append(token)
        tokens.append(_normalise(token, rules))
        for phrase in longest_first if tokens[-1] in lasts else ():
            if tokens[-len(phrase) :] == phrase:
                del tokens[-len(phrase) :], written[-len(phrase) :]
                break
    pieces = written[:1]
    for before, token in itertools.pairwise(written):
        close = token in ".,!?;:)" or (is_unspaced(before) and is_unspaced(token))
        pieces.append(token if close else f" {token}")
    return "".join(pieces)
