import dataclasses
from types import SimpleNamespace

import numpy as np
import pytest
from scipy.special import softmax

from jaxlogic import functional as F
from jaxlogic.backbones.blending import blend_factors
from jaxlogic.backbones.row_arrays import LabelledRows
from jaxlogic.config.changes import make_settings
from jaxlogic.data.design import Design
from jaxlogic.data.targets import Target
from jaxlogic.training.calibration import fit_beta


def labelled(targets, truth=None):
    return LabelledRows(truth, (), targets, np.ones(len(targets)))


def factors(network, second_model, targets):
    target = Target(classes=tuple(range(network.shape[1])) * (network.shape[1] > 1))
    data = SimpleNamespace(target=target, design=Design(size=1))
    return blend_factors(network, second_model, data, labelled(targets))


@pytest.mark.parametrize("factor", [0.7, 1.0, 2.5])
def test_the_sharpness_undoes_a_known_scaling(factor):
    rng = np.random.default_rng(0)
    logits = rng.normal(size=(20_000, 3))
    targets = (logits + rng.gumbel(size=logits.shape)).argmax(axis=1)
    assert factors(softmax(logits / factor, axis=1), None, targets)[0] == pytest.approx(
        factor, rel=0.1
    )


def test_a_single_row_leaves_the_sharpness_cautious():
    assert 0.5 < factors(np.array([[0.4, 0.6]]), None, np.array([1]))[0] < 0.7


def test_the_blend_leans_to_the_belief_that_knows():
    rng = np.random.default_rng(0)
    known, guessed = rng.normal(size=(2, 5000, 1))
    assert factors(guessed, known, known[:, 0] + rng.normal(size=5000)) == (0, 1)
    assert factors(known, known, known[:, 0]) == (0.5, 0.5)


@pytest.mark.parametrize("beta", [0.25, 4.0])
def test_beta_is_that_of_the_prior_which_the_rules_were_drawn_from(beta, model):
    """Each new row is under a rule of its own, whose record is that of six rows."""
    rng, count = np.random.default_rng(0), 4000
    rates, rows = rng.beta(beta, beta, count), np.full(count, 6.0)
    shares = rng.binomial(6, rates) / 6
    outcome = np.column_stack([1 - shares, shares])
    stats = F.RuleStats(rows, rows, outcome, 0 * rows, outcome)
    new = labelled(
        (rng.random(count) < rates).astype(int), np.packbits(np.eye(count, dtype=bool), 1, "little")
    )
    even = dataclasses.replace(
        model._fitted, settings=make_settings({"prior.smoothing": "even"})
    ).tuned(factors=())
    found = fit_beta(even, np.arange(count)[:, None], stats, new, outcome, 1)
    assert found == pytest.approx(beta, rel=0.3)
