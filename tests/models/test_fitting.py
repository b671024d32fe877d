"""Given validation rows, callbacks, the history, and settings in a grid search."""

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.metrics import log_loss
from sklearn.model_selection import GridSearchCV

from jaxlogic import InputError, RuleClassifier, load
from tests.recount import check_promises


def test_given_validation_rows_steer_the_fit_and_are_never_counted(train, test):
    seen = []
    model = RuleClassifier(selector="search").fit(*train, validation=test, callbacks=[seen.append])
    check_promises(model, *train, test[0])
    assert seen == model.history_ and {line["stage"] for line in seen} == {"backbone"}
    # The only later change to the backbone is a factor on its logits, fitted on the same rows.
    best = min(line["validation_loss"] for line in seen)
    assert best - 0.03 < log_loss(test[1], model.backbone_proba(test[0])) <= best + 1e-6
    flipped = test[0], np.where(test[1] == "stays", "leaves", "stays")
    misled = RuleClassifier(selector="search").fit(*train, validation=flipped)
    assert (
        min(line["validation_loss"] for line in misled.history_) > 2 * best
        and misled.beta_ > model.beta_
    )


def test_the_history_has_every_epoch_of_every_stage_and_is_saved(model, tmp_path):
    stages = {}
    for line in model.history_:
        stages.setdefault(line["stage"], []).append(line)
    assert list(stages) == ["backbone", "refit", "imitation", "gumbel"]
    for lines in stages.values():
        assert [line["epoch"] for line in lines] == list(range(1, len(lines) + 1))
    assert stages["imitation"][-1]["imitation_loss"] < stages["imitation"][0]["imitation_loss"] / 2
    assert all(
        0 < stages["gumbel"][-1][f"sigma_{task}"] < 2 for task in ("outcome", "coverage", "leak")
    )
    model.save(tmp_path / "m")
    assert load(tmp_path / "m").history_ == model.history_


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (lambda X, y: {"validation": X}, "must be a pair"),
        (lambda X, y: {"validation": (X, y[1:])}, "validation rows: Found inconsistent"),
        (lambda X, y: {"validation": (X.iloc[:, 1:], y)}, "(?s)validation rows.*- age"),
        (lambda X, y: {"validation": (X, y.str.upper())}, "validation rows.*'STAYS'"),
        (lambda X, y: {"callbacks": ["print"]}, "A callback must be a function"),
    ],
)
def test_mistakes_in_the_options_of_fit_name_the_cause(options, message, train, test):
    with pytest.raises(InputError, match=message):
        RuleClassifier().fit(*train, **options(*test))


def test_single_settings_are_parameters():
    given = {"prior": {"gamma": 0.1, "beta": 2}}
    model = RuleClassifier(settings=given).set_params(settings__prior__gamma=0.3, max_length=2)
    assert clone(model).settings == {"prior.gamma": 0.3, "prior.beta": 2} and model.max_length == 2
    assert model.get_params()["settings__prior__beta"] == 2 and given["prior"]["gamma"] == 0.1
    with pytest.raises(InputError, match="Did you mean 'settings__prior__gamma'"):
        model.set_params(settings__prior__gama=0.3)


@pytest.mark.slow
def test_a_grid_search_over_a_setting(train):
    grid = {"settings__prior__length_cost": [50, 0.001]}
    search = GridSearchCV(RuleClassifier(selector="search"), grid, cv=2, refit=False).fit(*train)
    assert search.best_params_ == {"settings__prior__length_cost": 0.001}
