from pathlib import Path

import pytest

from jaxlogic import InputError, RuleClassifier
from jaxlogic.config.changes import flatten, parse_overrides, read_run, to_dict, update
from jaxlogic.config.settings import Settings

ROOT = Path(__file__).parents[2]


@pytest.mark.parametrize("path", sorted(ROOT.glob("configs/*.yaml")), ids=lambda path: path.name)
def test_shipped_configs_are_valid(path):
    assert read_run(path, {}).out == f"runs/{path.stem}"


def test_overrides_win_and_are_read_as_yaml():
    words = [
        "max_length=3",
        "model.backbone.learning_rate=1e-3",
        "data.target=no",
        "data.drop=[a, 7]",
    ]
    run = read_run(ROOT / "configs/adult.yaml", parse_overrides(words))
    settings = update(Settings(), run.model)
    assert (settings.max_length, settings.backbone.learning_rate) == (3, 0.001)
    assert (run.data.target, run.data.drop) == ("no", ("a", "7"))


@pytest.mark.parametrize(
    ("word", "message"),
    [
        ("max_lenght=3", "Did you mean 'model.max_length'"),
        ("prior.gama=1", "Did you mean 'prior.gamma'"),
        ("data.taget=y", "Did you mean 'data.target'"),
        ("selector=serach", "Did you mean 'search'"),
        ("max_length=0", "whole number from 1 to 16"),
        ("prior.gamma=.nan", "a number of at least 0"),
        ("prior=3", "is a section"),
        ("max_length", "key=value"),
        ("out=[", "not valid YAML"),
    ],
)
def test_mistakes_name_the_cure(word, message):
    with pytest.raises(InputError, match=message):
        read_run(None, parse_overrides([word]))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"settings": {"max_length": 2}}, "argument of its own"),
        ({"min_support": 5000}, "Lower it"),
        ({"class_weight": {"leave": 2}}, "Did you mean 'leaves'"),
        ({"settings": {"backbone.learning_rate": 1e30}}, "Lower that stage's learning_rate"),
    ],
)
def test_bad_arguments_are_refused_by_fit(arguments, message, train):
    with pytest.raises(InputError, match=message):
        RuleClassifier(**arguments).fit(*train)


def test_every_setting_is_documented():
    page = (ROOT / "docs/settings.md").read_text()
    assert [key for key in flatten(to_dict(Settings())) if f"`{key}`" not in page] == []
