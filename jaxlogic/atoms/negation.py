"""Finds negated words, such as "good" in "not good", which should not be given as a reason."""

from collections.abc import Iterable, Sequence

import numpy as np

from jaxlogic.data.token_streams import TokenStream
from jaxlogic.data.tokens import WordRules, find_places, tokenise

# The stems of contractions such as "don't" and "won't".
_STEMS = "do does did is are was were has have had could would should wo ca ai need must".split()  # noqa: SIM905
NEGATIONS = (
    *"not no never neither nor none nothing without hardly barely scarcely cannot n't".split(),  # noqa: SIM905
    *(f"{base}n{mark}t" for base in _STEMS for mark in ("'", "") if f"{base}n{mark}t" != "wont"),
)
# A negation applies to at most this many following words.
REACH = 3
# These words end a negation's scope: "good" is not negated in "not only good".
_SCOPE_ENDING_WORDS = frozenset({"but", "and", "only", "just", "than", "because"})


def negation_words(given: Iterable[str] | str) -> frozenset[str]:
    """The tokens of the setting `text.negations`."""
    return frozenset(
        token for word in (NEGATIONS if given == "auto" else given) for token in tokenise(word)
    )


def negated(stream: TokenStream, negations: frozenset[str]) -> np.ndarray:
    """A mask of the tokens within `REACH` words after a negation, in the same clause."""
    is_negation = np.fromiter(map(negations.__contains__, stream.vocabulary), bool)
    continues_scope = (
        stream.are_words
        & ~is_negation
        & [token not in _SCOPE_ENDING_WORDS for token in stream.vocabulary]
    )
    places = np.flatnonzero(is_negation[stream.numbers])
    is_negated = np.zeros(len(stream.numbers), bool)
    for _ in range(REACH):
        places = places[continues_scope[stream.numbers[places + 1]]] + 1
        is_negated[places] = True
    return is_negated


def plain_occurrences(
    text: str, phrases: Sequence[Sequence[str]], negations: frozenset[str], word_rules: WordRules
) -> list[tuple[int, int, int]]:
    """The phrase, the start and the end of each occurrence that is not negated."""
    is_negated = negated(TokenStream.of([text], word_rules), negations) if negations else None
    return [
        (number, start, end)
        for number, start, end, at in find_places(text, phrases, word_rules)
        if is_negated is None or not is_negated[at]
    ]
