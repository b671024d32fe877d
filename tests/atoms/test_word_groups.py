"""Word groups, negation, tokens that decide, and whether cited words matter."""

import shutil

import numpy as np
import pandas as pd
import pytest

from jaxlogic import DataWarning, InputError, RuleClassifier, RuleRegressor, analysis, load
from jaxlogic.backbones.encoder import whole_words
from jaxlogic.explain.counted import percent
from jaxlogic.nn import load_encoder
from tests.analysis.test_export import check_every_atom, exported
from tests.checkpoints import write_checkpoint
from tests.recount import check_promises
from tests.tables import FILLER, reviews

PRAISE, BLAME = ([f"{stem}{n}" for n in range(25)] for stem in ("nice", "foul"))


def opinions(rows, seed):
    """Each word of praise or blame is rare, and a few are negated."""
    rng = np.random.default_rng(seed)
    glad, texts = rng.random(rows) < 0.5, []
    for own, other in ((PRAISE, BLAME) if is_glad else (BLAME, PRAISE) for is_glad in glad):
        said = [
            *rng.choice(own, rng.integers(1, 4)),
            *[f"not {rng.choice(other)}"] * int(rng.random() < 0.15),
        ]
        texts.append(", ".join(rng.permutation([*said, *rng.choice(FILLER, 4)])))
    return pd.DataFrame({"text": texts}), glad


@pytest.fixture(scope="module")
def grouped():
    return RuleClassifier(text_columns="text").fit(*opinions(800, 0))


def test_groups_are_found_named_shown_and_recounted(grouped, tmp_path):
    (X, y), (new, labels) = opinions(800, 0), opinions(150, 1)
    for name, words in grouped.word_groups_.items():
        assert (
            name == "/".join(words[:3]).upper()
            and len({word[:4] for word in words if " " not in word} - {"not"}) == 1
        )
    records = check_promises(grouped, X, y, new)
    assert np.mean([any("words" in atom for atom in record["atoms"]) for record in records]) > 0.9
    assert (
        grouped.score(new, labels) > 0.95
        and np.median([record["support"] for record in records]) > 100
    )
    reason, negated = grouped.explain(["nice3 lunch, NICE7", "nice3 lunch, NICE7, not nice9"])
    assert negated.spans and {span["value"] for span in negated.spans} <= {"nice3", "nice7"}
    assert str(reason).startswith('IF   text has "nice3", "nice7" (')
    assert "which argues for True)" in reason.to_record()["rule_with_words"]
    X.loc[:1, "text"] = ["!!!", None]
    check_every_atom(grouped, X, exported(grouped, X, y, tmp_path))
    assert "without the words of" in str(grouped.explain(new[:20], details=["change"]).__repr__())


@pytest.mark.parametrize(
    "text", ["not nice1", "never very nice1, foul2", "it wasn't nice1 lunch", "foul2 , n't nice1"]
)
def test_a_negated_word_is_never_cited(text, grouped, reader):
    assert "nice1" not in [span["value"] for span in grouped.explain([text])[0].spans]
    assert (
        "nice1"
        in [span["value"] for span in grouped.explain([f"{text}. But nice1, nice2!"])[0].spans]
        or "foul" in text
    )
    plain = reader.explain(pd.DataFrame({"text": [text.replace("nice1", "tasty")], "stars": 5}))[0]
    assert '"tasty"' not in plain.rule


def test_a_ban_takes_a_word_out_of_every_group(grouped, tmp_path):
    (X, y), (new, _) = opinions(800, 0), opinions(150, 1)
    word = next(iter(grouped.word_groups_.values()))[0]
    grouped.steer(ban=word, data=X).save(tmp_path / "m")
    banned = load(tmp_path / "m")
    assert all(
        word not in words and word.upper() not in name.split("/")
        for name, words in banned.word_groups_.items()
    )
    assert (
        len(banned.word_groups_) == len(grouped.word_groups_)
        and analysis.audit(banned, X, y, training=True).passed
    )
    assert [r.rule for r in banned.explain(new.text + f" {word}")] == [
        r.rule for r in banned.explain(new)
    ]


def test_a_users_own_groups(tmp_path):
    (X, y), own = opinions(800, 0), {"PRAISE": PRAISE, "the rest": ["Foul1", "not nice2"]}
    rules = ["2+ of PRAISE in text", "none of PRAISE in text AND at most 1 of the rest in text"]
    model = RuleRegressor(
        selector="search", text_columns="text", word_groups=own, rule_set=rules
    ).fit(X, y.astype(float))
    assert [reason.rule for reason in model.explain(["nice1 nice2", "foul1 foul2 foul3"])] == rules
    check_promises(model, X, y, X[:50], lean=False)
    model.save(tmp_path / "m")
    assert (
        load(tmp_path / "m").word_groups
        == model.word_groups_
        == {"PRAISE": PRAISE, "the rest": ["foul1", "not nice2"]}
    )
    with pytest.raises(InputError, match="1 to 60 words"):
        RuleClassifier(text_columns="text", word_groups={"LONG": [f"w{n}" for n in range(61)]}).fit(
            X, y
        )


@pytest.mark.parametrize(
    "tokens",
    [("on", "off"), ("?", "!"), ("\N{THUMBS UP SIGN}", "\N{THUMBS DOWN SIGN}"), ("a", "b")],
)
def test_a_stop_word_or_a_sign_that_decides_gets_an_atom(tokens, tmp_path):
    rng = np.random.default_rng(0)
    y = rng.integers(2, size=400)
    X = pd.DataFrame(
        {
            "text": [
                f"{'the ' + rng.choice(FILLER) if at % 9 else ''} {tokens[label]}"
                for at, label in enumerate(y)
            ]
        }
    )
    model = RuleClassifier(
        selector="search", text_columns="text", settings={"text.max_lacks": 2}
    ).fit(X, y)
    reasons = model.explain(X[:40])
    assert all(
        r.probabilities[label] > 0.95 and {a.value for a in r.atoms} <= {*tokens}
        for r, label in zip(reasons, y, strict=False)
    )
    assert "the" not in {atom.value for atom in model.atoms_}
    check_every_atom(model, X, exported(model, X, y, tmp_path))


def test_cited_words_matter_more_than_random_ones(grouped, model, test):
    found = analysis.faithfulness(grouped, opinions(150, 1)[0])
    assert found["rows"] > 130 and found["without_rule"] > 0.25 > 2 * found["without_random"]
    assert found["only_rule"] < 0.02 < found["only_random"]
    with pytest.raises(InputError, match="No rule cites a word"):
        analysis.faithfulness(model, test[0])


def test_a_fit_says_when_its_rules_trail(train, recwarn):
    with pytest.warns(DataWarning, match="trail their backbone: accuracy.*raise text.groups"):
        RuleClassifier(
            selector="search",
            text_columns="text",
            settings={"text.groups": 0, "text.max_words": 12},
        ).fit(*opinions(800, 0))
    with pytest.warns(DataWarning, match="trail their backbone.*Raise max_rules"):
        RuleClassifier(max_rules=2).fit(*train)
    recwarn.clear()
    RuleClassifier(selector="search").fit(*train)
    assert not [warning for warning in recwarn if "trail" in str(warning.message)]


def test_a_word_that_does_not_matter_in_a_text_is_not_cited():
    """ "Cold" is blame, unless the text is about beer."""
    rng = np.random.default_rng(0)
    endings = rng.choice(["cold soup"] * 4 + ["cold beer", "tasty soup", "tasty beer", "beer"], 900)
    texts = [f"{' '.join(rng.choice(FILLER, 3))} {ending}" for ending in endings]
    y = endings != "cold soup"

    def cited(**settings):
        own = {"text.max_phrases": 0, **settings}
        model = RuleClassifier(selector="search", settings=own).fit(texts, y)
        new = ["the cold soup", "the cold beer"]
        holds = analysis.function_inputs(model, new)[0]
        return holds[:, 1 + [str(atom) for atom in model.atoms_].index('text contains "cold"')]

    assert cited().tolist() == [True, False]
    assert cited(**{"text.checked_words": 0}).tolist() == [True, True]


def test_a_text_without_a_telling_word_says_that_no_reason_was_found(grouped):
    silent, telling = grouped.explain(["the menu, the table", "the menu, nice1"])
    assert "no reason was found" in silent.weak and not silent.spans
    assert [line[:4] for line in str(silent).split("\n")[:3]] == ["NOTE", "THEN", "FROM"]
    assert "no reason was found" not in telling.weak and str(telling).startswith("IF")


def test_a_texts_interval_lies_around_the_stated_probability(grouped):
    for reason in grouped.explain(opinions(60, 1)[0]):
        stated, (low, high) = reason.probabilities[reason.prediction], reason.interval
        assert low < stated < high
        assert f"THEN {reason.prediction}: {percent(stated)} (95% interval" in str(reason)


@pytest.mark.slow
def test_an_encoder_can_be_named_for_its_word_vectors_alone(tmp_path):
    (X, y), folder = reviews(600, 0), write_checkpoint(tmp_path / "bert", "bert")
    assert whole_words(load_encoder(folder).tokenizer_json)[:3] == ["the", "food", "was"]
    settings = {"text.word_vectors": folder}
    model = RuleClassifier(selector="search", text_columns="text", settings=settings).fit(X, y)
    model.save(tmp_path / "m")
    shutil.rmtree(folder)
    assert load(tmp_path / "m").score(*reviews(200, 1)) > 0.9
    with pytest.raises(InputError, match="bert"):
        model.fit(X, y)
