import itertools
from collections import Counter

from hypothesis import given
from hypothesis import strategies as st

from jaxlogic.data.token_streams import PhraseFinder, TokenStream

TOKENS = st.sampled_from(["a", "b", "c", "!"])
TEXTS = st.lists(st.lists(TOKENS, max_size=9), max_size=5)


@given(
    TEXTS, st.lists(st.lists(TOKENS, min_size=1, max_size=4).map(tuple), unique=True, max_size=8)
)
def test_phrases_are_counted_as_a_loop_counts_them(texts, phrases):
    counts = PhraseFinder(phrases).counts(TokenStream.of(map(" ".join, texts)))
    assert counts.toarray().tolist() == [
        [
            sum(tuple(text[at : at + len(phrase)]) == phrase for at in range(len(text)))
            for phrase in phrases
        ]
        for text in texts
    ]


@given(TEXTS)
def test_pairs_never_cross_a_sign_or_the_end_of_a_text(texts):
    stream = TokenStream.of(map(" ".join, texts))
    pairs, counts = stream.pair_counts(stream.are_words)
    names = [tuple(stream.vocabulary[n] for n in pair) for pair in pairs]
    found = [+Counter(dict(zip(names, line, strict=True))) for line in counts.toarray()]
    assert found == [Counter(p for p in itertools.pairwise(text) if "!" not in p) for text in texts]
    assert stream.worded().tolist() == [bool({*text} - {"!"}) for text in texts]
