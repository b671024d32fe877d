import numpy as np
import pytest
from scipy.special import softmax
from sklearn.metrics import mean_tweedie_deviance

from jaxlogic.data.targets import Target, learn_target
from jaxlogic.deviances import POWERS, Deviance
from jaxlogic.rules.beliefs import BeliefMap, LabelledBeliefs


@pytest.mark.parametrize("name", POWERS)
def test_a_deviance_is_scikit_learns_and_the_jensen_gap_of_its_impurity(name):
    (values, means), deviance = np.random.default_rng(0).gamma(2, 3, (2, 50)), Deviance(name)
    expected = mean_tweedie_deviance(values, means, power=POWERS[name])
    assert deviance(values, means).mean() == pytest.approx(expected)
    mean = values.mean(keepdims=True)
    gap = deviance.impurity(mean)[0] - deviance.impurity(values).mean()
    assert gap == pytest.approx(deviance(values, mean).mean())


@pytest.mark.parametrize("name", POWERS)
def test_rounding_never_makes_a_deviance_negative(name):
    values = np.random.default_rng(0).gamma(2, 3, 1000).astype(np.float32)
    assert Deviance(name)(values, values * np.float32(1.0001)).min() >= 0


@pytest.mark.parametrize(
    ("draw", "loss"),
    [
        (lambda rng: rng.normal(size=2000), "squared"),
        (lambda rng: rng.normal(170, 10, 2000), "squared"),
        (lambda rng: rng.negative_binomial(1, 0.3, 2000), "poisson"),
        (lambda rng: rng.lognormal(5, 2, 2000), "tweedie"),
        (lambda rng: rng.lognormal(5, 2, 2000) * (rng.random(2000) < 0.8), "poisson"),
        (lambda rng: rng.random(2000) < 0.1, "squared"),
    ],
)
def test_the_loss_suits_the_target_in_any_unit(draw, loss):
    y = draw(np.random.default_rng(0)).astype(float)
    for unit in (1e-3, 1, 1e6):
        assert (
            learn_target(unit * y, "regression", None, None, "auto", np.ones(2000)).deviance.name
            == loss
        )


THREE = Target(classes=(0, 1, 2))


def three_classes(slope, offsets):
    rng = np.random.default_rng(0)
    logits = 1.5 * rng.normal(size=(20_000, 3))
    y = (logits + rng.gumbel(size=logits.shape)).argmax(axis=1)
    beliefs = softmax(slope * logits + offsets, axis=1)
    return LabelledBeliefs(THREE, beliefs, y, np.ones(len(y)), 1), softmax(logits, axis=1)


def test_the_map_undoes_overconfidence_and_wrong_base_rates():
    believed, true = three_classes(2, [1, 0, -1])
    mended = believed.fit_map()(believed.beliefs, THREE)
    assert np.abs(mended - true).mean() < 0.01 < 0.1 < np.abs(believed.beliefs - true).mean()


def test_the_training_rows_never_make_beliefs_sharper():
    believed, _ = three_classes(0.5, [0, 0, 0])
    assert believed.best_slope() == pytest.approx(2, rel=0.1)
    assert believed.fit_map().slope == 1


def test_two_maps_compose():
    beliefs = three_classes(1, [0, 0, 0])[1][:50]
    first, second = BeliefMap(0.7, (0.1, -0.4, 0.2)), BeliefMap(1.3, (0.5, 0, -0.1))
    in_turn = second(first(beliefs, THREE), THREE)
    np.testing.assert_allclose(first.then(second)(beliefs, THREE), in_turn)
