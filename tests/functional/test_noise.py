import jax
import numpy as np
from scipy import stats

from jaxlogic.functional.noise import gumbel_noise, uniform_noise


def test_noise_has_its_distribution_and_neighbours_are_independent():
    first, second = (np.asarray(uniform_noise(jax.random.key(seed), (100_000,))) for seed in (0, 1))
    assert first.min() > 0 and first.max() < 1 and stats.kstest(first, "uniform").pvalue > 0.001
    for other in (second, np.roll(first, 1), np.roll(first, 128)):
        assert abs(np.corrcoef(first, other)[0, 1]) < 0.012
    assert stats.kstest(gumbel_noise(jax.random.key(2), (100_000,)), "gumbel_r").pvalue > 0.001
