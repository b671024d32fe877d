import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx

from jaxlogic import functional as F
from jaxlogic.backbones.bag import BagPart
from jaxlogic.backbones.encoder import encoder_part
from jaxlogic.backbones.neural import BackboneConfig
from jaxlogic.config.changes import make_settings
from jaxlogic.data.table import Table
from jaxlogic.functional.priors import record_cost
from jaxlogic.nn import ConsequentEstimator, EstimatorConfig, Generator, GeneratorConfig
from jaxlogic.nn.estimator import Estimate
from jaxlogic.nn.pretrained import PretrainedEncoder
from jaxlogic.nn.transformer import BertConfig, LayerConfig
from jaxlogic.nn.weights import assemble, layout, weights_of


@pytest.mark.parametrize("kind", ["gru", "transformer"])
def test_a_generator_remembers_the_rule_so_far_and_survives_as_plain_weights(kind):
    config = GeneratorConfig(atoms=5, features=3, inputs=2, outputs=2, width=8, kind=kind)
    generator = Generator(config, nnx.Rngs(0))

    @jax.jit
    def second_query(weights, first_atom):
        network = assemble(config, weights)
        embeddings = 50 * network.embed()
        state, _ = network.start(jnp.ones(2), jnp.array([0.3, 0.7]), embeddings.mean(axis=0))
        state, _ = network.step(state, embeddings[first_atom])
        return network.step(state, embeddings[4])[1]

    after_one, after_two = (second_query(weights_of(generator), atom) for atom in (1, 2))
    assert after_one.shape == (8,) and np.abs(after_one - after_two).max() > 0.01


def stats(rows, share, leak=0.0):
    outcome = jnp.array([share, 1 - share])
    return F.RuleStats(jnp.float32(rows), jnp.float32(rows), outcome, jnp.float32(leak), outcome)


def test_the_estimators_loss_by_hand_and_for_a_rule_without_rows():
    estimator = ConsequentEstimator(
        EstimatorConfig(atoms=4, features=2, outputs=2, width=4), nnx.Rngs(0)
    )
    estimator.log_sigmas[...] = jnp.log(jnp.array([0.1, 1.0, 0.5]))

    guess = Estimate(jnp.array([0.6, 0.4]), jnp.log(0.1), jnp.float32(0.5))
    base, constant = stats(100, 0.5, 0.2), np.log(0.1 * 0.5)
    expected = (0.2 / 0.1) ** 2 / 2 + np.log(2) ** 2 / 2 + (0.25 / 0.5) ** 2 / 2 + constant
    assert estimator.loss(guess, stats(20, 0.8, 0.05), base) == pytest.approx(expected, rel=1e-5)
    expected = np.log(10) ** 2 / 2 + constant
    assert estimator.loss(guess, stats(0, 0.0, 0.0), base) == pytest.approx(expected, rel=1e-5)
    assert estimator.uncertainties()["sigma_leak"] == pytest.approx(0.5)


@pytest.mark.parametrize("estimated_rows", [0.1, 2, 5000])
def test_the_gradient_of_a_rare_rules_cost_does_not_grow_with_its_estimated_rows(estimated_rows):
    base, belief = stats(10_000, 0.5), jnp.array([0.99, 0.01])

    def cost(record):
        return record_cost(F.Priors(), belief, record, base)

    def drawn_cost(log_coverage):
        guess = Estimate(jnp.array([0.6, 0.4]), log_coverage, jnp.float32(0.5))
        return cost(guess.lend_gradient(stats(2, 1.0), base))

    value, slope = jax.value_and_grad(drawn_cost)(jnp.log(estimated_rows / 10_000))
    more, fewer = (cost(stats(2 * np.exp(change), 1.0)) for change in (0.05, -0.05))
    np.testing.assert_allclose(value, cost(stats(2, 1.0)), rtol=1e-5)
    np.testing.assert_allclose(slope, (more - fewer) / 0.1, rtol=0.01)
    assert slope < -0.1


def test_weights_are_grouped_by_the_kind_of_module_that_owns_them():
    layer = LayerConfig(width=16, heads=2, inner=8)
    bert = BertConfig(layer=layer, depth=3, vocabulary=9, positions=8, first_position=0)
    encoder = PretrainedEncoder("tiny", bert, {}, "")
    settings, texts = (
        make_settings({"text.fine_tune": True}),
        Table.empty().with_texts({"text": ["a b"] * 3}),
    )
    parts = (
        encoder_part(encoder, ("text",), settings, False)[0],
        BagPart.fit(("text",), texts, settings.text, 0)[0],
    )
    specs = layout(BackboneConfig(parts=parts, outputs=2, deviance=F.Deviance(), forest=())).specs
    stacked = specs["parts/0/encoder/stack/layers/query/kernel"]
    assert (stacked.group, stacked.shape, stacked.spread) == ("pretrained", (3, 16, 16), 0.25)
    groups = [
        specs[name].group for name in ("parts/1/terms/embedding", "parts/1/rarity", "head/bias")
    ]
    assert groups == ["terms", None, "dense"]
