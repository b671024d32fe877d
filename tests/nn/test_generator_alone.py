"""`nn.Generator` without a draft: its draws, its beam and its probabilities agree."""

import collections
import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx

from jaxlogic import nn
from jaxlogic.nn import generator as decoding

ROW = jnp.ones(2), jnp.array([0.3, 0.7]), jnp.array([True, True, False, True, True])
RULES = [(0, 0), (1, 0), (3, 0), (4, 0), *itertools.permutations([1, 3, 4], 2)]


@pytest.fixture(scope="module", params=["gru", "transformer"])
def generator(request):
    sizes = {"atoms": 5, "features": 3, "inputs": 2, "outputs": 2, "length": 2, "width": 8}
    return nn.Generator(nn.GeneratorConfig(**sizes, kind=request.param), nnx.Rngs(0))


def probabilities(generator, rules):
    logs = jax.jit(jax.vmap(lambda rule: generator.log_probability(rule, *ROW)))(jnp.array(rules))
    return np.exp(logs)


def test_the_allowed_rules_share_all_the_probability_and_others_have_none(generator):
    assert probabilities(generator, RULES).sum() == pytest.approx(1, abs=1e-5)
    assert not probabilities(generator, [(2, 0), (1, 1), (0, 1), (1, 9), (-1, 0)]).any()


def test_draws_and_the_beam_follow_those_probabilities(generator):
    expected = dict(zip(RULES, probabilities(generator, RULES), strict=True))
    keys = jax.random.split(jax.random.key(0), 20_000)
    rules = jax.jit(jax.vmap(lambda key: generator.draw(key, *ROW).rule))(keys)
    drawn = collections.Counter(map(tuple, rules.tolist()))
    assert {rule: count / 20_000 for rule, count in drawn.items()} == pytest.approx(
        expected, abs=0.015
    )
    rules, logs = jax.jit(lambda: generator.beam(*ROW, width=11))()
    assert [*map(tuple, rules[:10].tolist())] == sorted(RULES, key=expected.get, reverse=True)
    assert logs[10] == -np.inf


def test_a_draw_has_a_gradient_and_goes_through_the_public_sampler(generator, monkeypatch):
    calls, sample = [], decoding.sample_atom
    monkeypatch.setattr(decoding, "sample_atom", lambda *a, **k: calls.append(1) or sample(*a, **k))
    gradient = nnx.jit(nnx.grad(lambda g: g.draw(jax.random.key(0), *ROW).one_hots[:, 1].sum()))
    assert gradient(generator)["query"]["kernel"][...].any() and calls


def test_a_batch_in_place_of_a_row_is_refused(generator):
    with pytest.raises(ValueError, match=r"z must have the shape \(2,\).*vmap"):
        generator.beam(jnp.ones((4, 2)), *ROW[1:])
