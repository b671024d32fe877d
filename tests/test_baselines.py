"""The paper's two baselines, as the benchmarks build them."""

import jax
import numpy as np
import pytest

from benchmarks.baselines.rcn import Rcn, mine_rules
from benchmarks.baselines.senn import Senn
from jaxlogic.backbones.neural import BackboneConfig
from jaxlogic.backbones.table import ColumnsPart
from jaxlogic.config.settings import Settings
from jaxlogic.deviances import SQUARED_ERROR
from jaxlogic.training.loop import Runner


@pytest.fixture(scope="module")
def plain():
    features = np.random.default_rng(0).normal(size=(600, 3)).astype(np.float32)
    return features, (features[:, 0] > 0.3).astype(np.int32), np.arange(600) < 100


@pytest.mark.slow
def test_senn_sums_its_contributions_and_is_stable_with_constant_relevances(plain):
    features, targets, held = plain
    senn, inputs = (
        Senn(
            BackboneConfig(
                parts=(
                    ColumnsPart(numbers=(), categories=(), inputs=3, width=8, depth=1, dropout=0.0),
                ),
                outputs=2,
                deviance=SQUARED_ERROR,
                forest=(),
            ),
            False,
        ),
        (features,) * 2,
    )
    weights, loss = senn.fit(Runner(settings=Settings()), {}, inputs, targets, held, 1e-4)
    logits, instability = senn.outputs(jax.device_put(weights), inputs)
    np.testing.assert_allclose(
        senn.contributions(jax.device_put(weights), inputs).sum(1), logits, atol=1e-4
    )
    assert loss < 0.2 and instability.mean() > 0.01
    logits, instability = senn.outputs(
        jax.device_put(weights | {"slopes": 0 * weights["slopes"]}), inputs
    )
    np.testing.assert_allclose(
        logits, features @ weights["offsets"][:3] + weights["offsets"][3], atol=1e-5
    )
    assert instability.max() < 1e-5


@pytest.mark.slow
def test_rcn_states_the_recount_of_a_rule_that_holds(plain):
    features, targets, held = plain
    rcn = Rcn.counted(mine_rules(features, targets, 0), features, features, targets)
    rcn = rcn.trained(Runner(settings=Settings()), features, features, targets, held)
    stated = rcn.probabilities(features, features)
    for row, chosen in enumerate(rcn.choose(features, features)[:50]):
        tests = [(features[:, at] > cut) == above for at, cut, above in rcn.rules[chosen]]
        covered = np.all([np.ones(600, bool), *tests], axis=0)
        assert covered[row]
        assert stated[row, 1] == pytest.approx((targets[covered].sum() + 1) / (covered.sum() + 2))
    default = Rcn.counted([frozenset()], features, features, targets)
    assert default.probabilities(features, features)[0, 1] == pytest.approx(
        (targets.sum() + 1) / 602
    )
