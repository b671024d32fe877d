import jax
import numpy as np
from scipy import stats

from jaxlogic.functional.sampler import fold_key, uniform_noise, with_gumbel_noise


def test_noise_has_its_distribution_and_neighbours_are_independent():
    first, second = (np.asarray(uniform_noise(jax.random.key(seed), (100_000,))) for seed in (0, 1))
    assert first.min() > 0 and first.max() < 1 and stats.kstest(first, "uniform").pvalue > 0.001
    for other in (second, np.roll(first, 1), np.roll(first, 128)):
        assert abs(np.corrcoef(first, other)[0, 1]) < 0.012
    noise = with_gumbel_noise(jax.random.key(2), jax.numpy.zeros(100_000), fast_noise=True)
    assert stats.kstest(noise, "gumbel_r").pvalue > 0.001


def test_folded_keys_give_independent_noise():
    keys = jax.vmap(fold_key, (None, 0))(jax.random.key(0), np.arange(200))
    noise = jax.vmap(lambda key: uniform_noise(key, (2000,)))(keys)
    assert np.abs(np.corrcoef(noise) - np.eye(200)).max() < 0.12  # Five standard errors.
