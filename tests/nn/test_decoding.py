"""The decoder against an enumeration of every rule that it may write."""

import collections
import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx

from jaxlogic import functional as F
from jaxlogic.nn import Generator, GeneratorConfig
from jaxlogic.nn.generator import next_choices
from jaxlogic.rules.costs import SelectionContext, find_candidates
from jaxlogic.rules.selectors import GeneratorShape

# Atom 3 is false of the row, atom 4 is banned, and atom 5 fills a whole rule.
TRUTH = np.packbits([1, 1, 1, 0, 1, 1, 1, 0], bitorder="little")
CONTEXT = SelectionContext(
    table=None,
    priors=F.Priors(atom_sizes=jnp.array([0, 1, 1, 1, 1, 2, 1, 1])),
    usable=jnp.array([0, 1, 1, 1, 0, 1, 1, 1], bool),
    ranking=jnp.array([6, 3, 4, 2, 5, 1, 7, 0]),
    bias=jnp.zeros(8),
)
RULES = [(0, 0), (5, 0), (1, 0), (2, 0), (6, 0), *itertools.permutations([1, 2, 6], 2)]


@pytest.fixture(scope="module")
def decoder():
    config = GeneratorConfig(atoms=8, features=3, inputs=2, outputs=2, length=2, width=8)
    generator, row = Generator(config, nnx.Rngs(0)), (TRUTH, jnp.ones(2), jnp.array([0.3, 0.7]))
    shape = GeneratorShape(config, max_candidates=None)
    return shape.decoder(generator, 10 * generator.embed(), CONTEXT, row)[0]


@pytest.fixture(scope="module")
def probabilities(decoder):
    draws = jax.jit(jax.vmap(lambda rule: decoder.draw(jax.random.key(0), 1.0, rule)))(
        jnp.array(RULES)
    )
    assert [*map(tuple, draws.rule.tolist())] == RULES
    logs = (draws.one_hots * draws.logits).sum(axis=(1, 2))
    return dict(zip(RULES, np.exp(logs).tolist(), strict=True))


def test_the_lawful_rules_share_all_the_probability(probabilities):
    assert sum(probabilities.values()) == pytest.approx(1, abs=1e-5)
    assert min(probabilities.values()) > 0


def test_a_wide_beam_lists_every_rule_from_the_likeliest_down(decoder, probabilities):
    picks, scores = jax.jit(lambda: decoder.beam(13))()
    expected = sorted(RULES, key=probabilities.get, reverse=True)
    assert [*map(tuple, picks.tolist())] == [*expected, (0, 0), (0, 0)]
    np.testing.assert_allclose(np.exp(scores), [*map(probabilities.get, expected), 0, 0], atol=1e-5)


def test_draws_follow_those_probabilities(decoder, probabilities):
    keys = jax.random.split(jax.random.key(0), 20_000)
    picks, one_hots, _, _ = jax.jit(jax.vmap(lambda key: decoder.draw(key, 1.0)))(keys)
    np.testing.assert_array_equal(one_hots, np.eye(8)[picks])
    drawn = collections.Counter(map(tuple, picks.tolist()))
    assert drawn.keys() <= set(RULES)
    for rule, probability in probabilities.items():
        assert drawn[rule] / 20_000 == pytest.approx(probability, abs=0.015)


def test_the_contenders_are_the_winner_and_other_lawful_choices(decoder):
    draw = decoder.draw(jax.random.key(3), 1.0)
    picks, is_open = draw.contenders(7)
    assert picks[:, 0].tolist() == draw.rule.tolist()
    assert sorted(picks[0][is_open[0]].tolist()) == [0, 1, 2, 5, 6]
    assert {(draw.rule[0].item(), pick) for pick in picks[1][is_open[1]].tolist()} <= set(RULES)


@pytest.mark.parametrize(("limit", "atoms"), [(3, [0, 2, 6]), (7, [0, 1, 2, 5, 6, 0, 0])])
def test_a_limit_keeps_the_most_telling_atoms_that_hold(limit, atoms):
    candidates = find_candidates(CONTEXT, TRUTH, limit)
    assert candidates.atoms.tolist() == atoms
    assert candidates.allowed.tolist() == [atom > 0 for atom in atoms]
    assert candidates.to_atoms(candidates.to_positions(jnp.array([6, 0]))).tolist() == [6, 0]


@pytest.mark.parametrize(
    ("allowed", "expected"), [([0, 1], [False, True]), ([0, 0], [True, False])]
)
def test_a_rule_that_may_not_be_empty_is_so_only_without_any_atom(allowed, expected):
    picks, sizes = jnp.zeros(2, int), jnp.array([0, 1])
    assert next_choices(jnp.array(allowed, bool), sizes, picks, 0, False).tolist() == expected
