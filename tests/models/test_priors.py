import numpy as np
import pandas as pd
import pytest

from jaxlogic import Connective, CustomAtom, InputError, RuleClassifier, load
from tests.recount import check_promises


def fit(X, y, **arguments):
    return RuleClassifier(**{"selector": "search"} | arguments).fit(X, y)


def share(model, X, column):
    return np.mean([any(atom.column == column for atom in r.atoms) for r in model.explain(X)])


@pytest.fixture(scope="module")
def flags():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.integers(0, 6, (600, 3)).astype(float), columns=list("abc"))
    return X.mask(rng.random(X.shape) < 0.05)


@pytest.mark.parametrize("connective", ["OR", Connective("XOR", np.logical_xor)], ids=["OR", "XOR"])
def test_connectives_keep_the_counts_exact(flags, connective, tmp_path):
    name = getattr(connective, "name", connective)
    y = (np.logical_or if name == "OR" else np.logical_xor)(flags.a >= 5, flags.b >= 5)
    fit(flags, y, connectives=[connective]).save(tmp_path / "m")
    records = check_promises(
        load(tmp_path / "m", code=[connective] * (name == "XOR")), flags, y, flags
    )
    assert name in {atom["op"] for record in records for atom in record["atoms"]}


def test_not_is_false_on_a_missing_value(flags):
    y = flags.a < 3
    model = fit(flags, y, atoms=["NOT a >= 3"], settings={"atoms.discover": False})
    records = check_promises(model, flags, y, flags)
    assert records[y.argmax()]["rule"] == "NOT (a >= 3)"
    assert records[flags.a.isna().argmax()]["atoms"] == []


def test_before_reads_the_order_of_words():
    X = pd.DataFrame({"text": ["dog then bites that man", "man then bites that dog"] * 40})
    y = ["usual", "news"] * 40
    model = fit(X, y, text_columns="text", connectives=["BEFORE"], settings={"text.max_phrases": 0})
    records = check_promises(model, X, y, X)
    assert [(r["prediction"], r["atoms"][0]["op"]) for r in records[:2]] == [
        ("usual", "BEFORE"),
        ("news", "BEFORE"),
    ]


@pytest.mark.parametrize("selector", ["search", "generator"])
def test_a_fixed_rule_set_is_never_pruned_or_extended(selector, train, test):
    given = [
        "age < 35 AND age < 90 AND member = False",
        "member = True",
        "(city = Oslo OR spend is missing)",
    ]
    model = fit(*train, rule_set=given, selector=selector)
    records = check_promises(model, *train, test[0], lean=False)
    assert {record["rule"] for record in records if record["atoms"]} == set(given)


def test_allowed_banned_preferred_and_discouraged_atoms(train, test):
    def use(key, *names, column="age"):
        return share(fit(*train, settings={key: names, "prior.preference": 0.3}), test[0], column)

    usual = use("prior.prefer")
    assert use("atoms.banned", "age") == use("atoms.allowed", "member", "city") == 0
    assert use("prior.discourage", "age") < usual / 2
    assert use("prior.prefer", "city", column="city") > use("prior.prefer", column="city") + 0.1


def short_and_ageless(rule):
    return rule.uses("age") + 0.5 * (rule.length > 2)


@pytest.mark.parametrize("selector", ["search", pytest.param("generator", marks=pytest.mark.slow)])
def test_a_soft_prior_of_ones_own(selector, train, test, tmp_path):
    model = fit(*train, soft_prior=short_and_ageless, selector=selector)
    records = check_promises(model, *train, test[0])
    assert share(model, test[0], "age") == 0
    assert max(len(record["atoms"]) for record in records) == 2
    model.save(tmp_path / "m")
    with pytest.raises(InputError, match="soft prior 'short_and_ageless'"):
        load(tmp_path / "m")


def test_a_custom_atom_is_asked_for_by_name_and_never_saved(flags, tmp_path):
    atom = CustomAtom("a exceeds b", lambda frame: (frame.a > frame.b).to_numpy(), ["a", "b"])
    y = flags.a > flags.b
    fit(flags, y, atoms=[atom]).save(tmp_path / "m")
    with pytest.raises(InputError, match="CustomAtom 'a exceeds b'"):
        load(tmp_path / "m")
    reason = load(tmp_path / "m", code=atom).explain(flags[y][:1])[0]
    assert (reason.rule, reason.counts) == ("a exceeds b", {False: 0, True: y.sum()})


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"rule_set": ["agee < 3"]}, "Did you mean 'age'"),
        ({"rule_set": ["age <= 3"]}, "one of '>=', '<'"),
        ({"rule_set": ["city = Olso"]}, "Did you mean 'Oslo'"),
        ({"rule_set": ["age < 3 OR age >= 9 AND member = True"]}, "parentheses"),
        ({"connectives": ["NOR"]}, "Unknown connective"),
        ({"atoms": [lambda frame: frame.age > 3]}, "CustomAtom"),
        ({"atoms": [CustomAtom("mean", lambda frame: frame.age.mean())]}, "one Boolean for each"),
        ({"settings": {"atoms.banned": ["cty"]}}, "Did you mean 'city'"),
    ],
)
def test_mistakes_in_priors_name_the_cure(arguments, message, train):
    with pytest.raises(InputError, match=message):
        fit(*train, **arguments)
