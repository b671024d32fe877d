import unicodedata

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from jaxlogic import DataWarning, InputError, RuleClassifier, load
from jaxlogic.data import tokens
from tests.analysis.test_export import check_every_atom, exported
from tests.command_line import jaxlogic
from tests.recount import check_promises
from tests.tables import FILLER, reviews


def fit(X, y, **arguments):
    return RuleClassifier(selector="search", **arguments).fit(X, y)


@pytest.fixture(scope="module")
def fitted():
    X, y = reviews(1500, 0)
    return RuleClassifier(selector="search").fit(X.text.tolist(), y), X[["text"]], y


def test_promises_and_spans_hold_on_text(fitted):
    model, X, y = fitted
    new, labels = reviews(300, 1)
    records = check_promises(model, X, y, new[["text"]])
    assert model.score(new.text.tolist(), labels) > 0.93
    assert {"not good", "tasty", "refund"} <= {
        span["value"] for r in records for span in r["spans"]
    }
    for record, text in zip(records, new.text, strict=True):
        marked = {text[span["start"] : span["end"]].lower() for span in record["spans"]}
        plain = {atom["value"] for atom in record["atoms"] if "words" not in atom}
        assert (
            plain
            <= marked
            <= plain | {w for atom in record["atoms"] for w in atom.get("words", ())}
        )


def test_rules_use_the_words_that_move_the_belief(fitted):
    reasons = fitted[0].explain(reviews(300, 1)[0].text)
    telling = {"great", "tasty", "good", "not", "rude", "refund"}
    cited = [set(span["value"].split()) for reason in reasons for span in reason.spans]
    assert np.mean([bool(telling & words) for words in cited]) > 0.9
    # Each of these texts has one telling phrase, so "none of the bad words" implies "one of the good
    # words". A rule that was chosen with both would lose the second as it is made lean, and cite no word.
    assert np.mean([bool(reason.spans) for reason in reasons]) > 0.8


@pytest.mark.slow
def test_rules_cite_a_word_where_absent_words_do_not_imply_it():
    (X, y), rng = reviews(1350, 0), np.random.default_rng(0)
    neutral = [" ".join(rng.choice(FILLER, 10)) + "." for _ in range(150)]
    model = RuleClassifier(selector="search").fit([*X.text, *neutral], [*y, *np.arange(150) % 2])
    assert np.mean([bool(reason.spans) for reason in model.explain(reviews(300, 1)[0].text)]) > 0.95


@pytest.mark.parametrize("lacks", [0, 20])
def test_a_text_without_words_gets_the_empty_rule(lacks):
    X, y = reviews(400, 0)
    model = fit(X.text, y, settings={"text.max_lacks": lacks})
    reasons = model.explain(["great food", "", "  ", "!!!", None])
    assert [bool(reason.atoms) for reason in reasons] == [True, False, False, False, False]
    assert reasons[4].support == 400


def test_lacks_and_twice():
    X = pd.DataFrame({"text": ["very very odd", "very odd", "odd"] * 40})
    y = ["twice", "once", "never"] * 40
    model = fit(X, y, text_columns="text", settings={"text.max_lacks": 5, "text.max_phrases": 0})
    first, _, third = check_promises(model, X, y, X)[:3]
    assert first["rule"] == 'text contains "very" at least twice'
    assert third["rule"] == 'text lacks "very"'
    assert [span["start"] for span in first["spans"]] == [0, 5]


def test_the_stop_list_keeps_negations_and_can_be_replaced(fitted):
    model, X, y = fitted
    words = {atom.value for atom in model.atoms_}
    assert "not" in words and "the" not in words
    words = {a.value for a in fit(X.text, y, settings={"text.stop_words": ["Great"]}).atoms_}
    assert "the" in words and "great" not in words


def test_scripts_without_spaces_and_both_unicode_forms():
    texts = ["料理が美味しい", "料理がまずい"] * 30
    model = fit(texts, [1, 0] * 30)
    assert model.predict(["ここは美味しいです", "とてもまずい"]).tolist() == [1, 0]
    decomposed = unicodedata.normalize("NFD", "Le CAFÉ")
    (reason,) = fit(["café ici", "bar ici"] * 30, [1, 0] * 30).explain([decomposed])
    assert (reason.prediction, reason.spans[0]["start"], reason.spans[0]["end"]) == (1, 3, 8)


def test_texts_without_common_words_are_reported():
    with pytest.warns(DataWarning, match="Most texts of 'text' contain no word"):
        fit([f"w{n} v{n}" for n in range(80)], [0, 1] * 40)


@pytest.mark.slow
def test_rules_mix_kinds_and_text_columns(tmp_path):
    rng = np.random.default_rng(0)
    X = pd.DataFrame(
        {
            "stars": rng.integers(1, 6, 900),
            "title": rng.choice(["urgent help", "hello there"], 900),
            "body": rng.choice(["a refund please", "thank you"], 900),
        }
    )
    y = (X.stars < 3) & X.body.str.contains("refund") & X.title.str.contains("urgent")
    fit(X, y, text_columns=["title", "body"]).save(tmp_path / "model")
    records = check_promises(load(tmp_path / "model"), X, y, X)
    assert {atom["column"] for atom in records[y.argmax()]["atoms"]} == set(X)
    with pytest.raises(InputError, match="Did you mean 'title'"):
        fit(X, y, text_columns=["titel"])


def test_commands_detect_and_declare_text(tmp_path):
    X, y = reviews(400, 0)
    X.assign(happy=y).to_csv(tmp_path / "d.csv", index=False)
    words = (
        "train",
        tmp_path / "d.csv",
        "--target",
        "happy",
        "--out",
        tmp_path / "m",
        "--set",
        "selector=search",
    )
    assert "'text' looks like free text" in jaxlogic(*words).err
    assert "free text" not in jaxlogic(*words, "--text", "text").err
    assert 'text contains "' in jaxlogic("explain", tmp_path / "m", tmp_path / "d.csv").out


@given(st.text(max_size=30))
def test_each_word_is_a_token_of_itself_and_its_span_finds_it(text):
    for word in filter(tokens.is_word, tokens.tokenise(text)):
        assert tokens.tokenise(word) == [word]
        spans = list(tokens.find_places(text, [[word]], tokens.WORD_RULES))
        assert spans and all(tokens.tokenise(text[a:b]) == [word] for _, a, b, _ in spans)


@given(st.text(st.characters(max_codepoint=127), max_size=30))
def test_the_ascii_shortcut_is_the_same_tokeniser(text):
    assert tokens.tokenise(text + " é")[:-1] == tokens.tokenise(text)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("L'erreur", ["l", "'", "erreur"]),
        ("un\u2019emergenza", ["un", "'", "emergenza"]),
        ("jusqu'à l'hôtel", ["jusqu", "'", "à", "l", "'", "hôtel"]),
        ("don't, it's", ["don't", ",", "it's"]),
        ("O'Neil y'all aujourd'hui", ["o'neil", "y'all", "aujourd'hui"]),
    ],
)
def test_an_elided_word_does_not_hide_the_next(text, expected):
    assert tokens.tokenise(text) == expected


def test_a_word_after_an_elision_is_cited_recounted_and_found_by_sql(tmp_path):
    X = pd.DataFrame({"text": ["voici l'erreur", "une erreur", "voici l'ami", "un ami"] * 30})
    y = [1, 1, 0, 0] * 30
    model = RuleClassifier(selector="search", text_columns="text").fit(X, y)
    reason = model.explain(["C'est l\u2019erreur"])[0]
    assert (reason.support, reason.prediction, reason.spans[0]["start"]) == (60, 1, 8)
    check_every_atom(model, X, exported(model, X, y, tmp_path))
