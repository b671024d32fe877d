"""What word atoms know of English: stop words, negations, and the names of protected groups of people."""

from collections.abc import Iterable, Sequence

import numpy as np

from jaxlogic.data.token_streams import TokenStream
from jaxlogic.data.tokens import WordRules, find_places, tokenise

# These would mean nothing in an explanation. Negations, question words and the words that address a reader
# are left off on purpose.
STOP_WORDS = frozenset(
    """
    a an the and or as if so than then that that's there there's also just
    of to in on at by for from with into onto about up out off over per via
    am is are was were be been being has have had having do does did will would
    i i'm i've i'd i'll me my we we're we've us our he him his she her it it's its
    they they're them their ll re ve
    b c d e f g h j k l m n o p q r s t u v w x y z
    """.split()  # noqa: SIM905
)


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


# No discovered word group takes in a word that names a protected group of people. It would be cited as one
# more word of blame or praise, where a reviewer would not see it. It can still get an atom of its own,
# which is
# in plain sight and can be banned.
_BY_GROUND = {
    "sex and gender": """
        man men woman women male female boy girl lady ladies gentleman gentlemen guy gal husband wife wives
        mother father mom dad he him his she her hers feminine masculine feminist pregnant pregnancy trans
        transgender transsexual nonbinary intersex
    """,
    "sexual orientation": "gay lesbian bisexual homosexual homosexuality heterosexual queer lgbt lgbtq",
    "religion": """
        christian christianity catholic protestant orthodox evangelical mormon muslim moslem islam islamic
        islamist sunni shia shiite jew jewish judaism hindu hinduism sikh buddhist buddhism atheist pagan
    """,
    "race and ethnic origin": """
        black white asian african arab arabic latino latina hispanic caucasian native indigenous aboriginal
        roma gypsy gypsies kurd kurdish negro oriental ethnic minority minorities immigrant migrant refugee
        foreigner
    """,
    "nationality": """
        afghan albanian algerian american argentine armenian australian bangladeshi belgian bosnian
        brazilian british briton canadian chechen chilean chinese colombian croatian cuban czech danish dutch
        egyptian english ethiopian european filipino finnish french german greek haitian hungarian indian
        indonesian iranian iraqi irish israeli italian jamaican japanese jordanian kenyan korean lebanese
        libyan malaysian mexican moroccan nepalese nigerian norwegian pakistani palestinian persian peruvian
        polish portuguese romanian russian rwandan saudi scottish serb serbian somali spanish sudanese
        swedish swiss syrian taiwanese thai tibetan turk turkish ugandan ukrainian venezuelan vietnamese
        welsh yemeni
    """,
    "disability": """
        disabled disability handicapped autistic autism blind deaf wheelchair crippled retarded retard
        schizophrenic bipolar dyslexic dwarf
    """,
    "age": "elderly senior pensioner retiree teen teenage teenager adolescent",
}


def protected_words(more: Iterable[str] = ()) -> frozenset[str]:
    """The listed words and the user's own, each with its plural and its possessive."""
    words = [token for text in (*_BY_GROUND.values(), *more) for token in tokenise(text)]
    return frozenset(word + ending for word in words for ending in ("", "s", "'s"))
