import numpy as np
import pytest
from scipy.special import softmax

from jaxlogic import functional as F
from jaxlogic.backbones.blending import blend_factors
from jaxlogic.backbones.row_arrays import EncodedRows, LabelledRows
from jaxlogic.config import PriorSettings
from jaxlogic.counting.context import SelectionContext
from jaxlogic.selectors.search_selector import SearchChooser
from jaxlogic.training.calibration import fit_beta, fit_smoothing


@pytest.mark.parametrize("factor", [0.7, 1.0, 2.5])
def test_the_sharpness_undoes_a_known_scaling(factor):
    rng = np.random.default_rng(0)
    logits = rng.normal(size=(20_000, 3))
    targets = (logits + rng.gumbel(size=logits.shape)).argmax(axis=1)
    assert blend_factors(softmax(logits / factor, axis=1), None, targets)[0] == pytest.approx(
        factor, rel=0.1
    )


def test_a_single_row_leaves_the_sharpness_cautious():
    assert 0.5 < blend_factors(np.array([[0.4, 0.6]]), None, np.array([1]))[0] < 0.7


def test_the_blend_leans_to_the_belief_that_knows():
    rng = np.random.default_rng(0)
    known, guessed = rng.normal(size=(2, 5000, 1))
    assert blend_factors(guessed, known, known[:, 0] + rng.normal(size=5000)) == (0, 1)
    assert blend_factors(known, known, known[:, 0]) == (0.5, 0.5)


@pytest.mark.parametrize("beta", [0.25, 4.0])
def test_beta_is_that_of_the_prior_which_the_rules_were_drawn_from(beta):
    rng = np.random.default_rng(0)
    rates, rows = rng.beta(beta, beta, 40_000), np.full(40_000, 6.0)
    shares = rng.binomial(6, rates) / 6
    outcome = np.column_stack([1 - shares, shares])
    stats = F.RuleStats(rows, rows, outcome, 0 * rows, outcome)
    targets = (rng.random(40_000) < rates).astype(int)
    assert fit_beta(stats, targets, F.Priors()) == pytest.approx(beta)


@pytest.mark.parametrize("holds_up", [True, False])
def test_smoothing_rises_only_where_pure_rules_fail_on_other_rows(holds_up):
    rng, labels = np.random.default_rng(0), np.arange(640) // 320
    truth = np.column_stack([labels >= 0, labels == 0, labels == 1, np.zeros((640, 5), bool)])
    beliefs = (0.98 * np.eye(2)[labels] + 0.01).astype(np.float32)
    context = SelectionContext(
        table=F.count_table(F.pack_truth(truth), np.eye(2)[labels], beliefs),
        priors=F.Priors(),
        usable=np.arange(8) > 0,
        ranking=np.arange(8),
        bias=np.zeros(8),
    )
    rows = EncodedRows(np.packbits(truth, axis=1, bitorder="little"), beliefs, beliefs)
    targets = labels if holds_up else labels ^ (rng.random(640) < 0.2)
    search = SearchChooser(context=context, max_length=2, beam_width=1, max_candidates=None)
    beta, pseudo_rows, _ = fit_smoothing(
        search, rows, LabelledRows(rows.truth, (), targets), PriorSettings()
    )
    assert (beta < 1, pseudo_rows) == ((True, 0) if holds_up else (False, 30))
