import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxlogic import functional as F


@pytest.mark.parametrize("fast_noise", [False, True])
@pytest.mark.parametrize("dtype", [jnp.bfloat16, jnp.float16, jnp.float32])
def test_draws_are_fair_among_many_atoms_in_every_float_type(dtype, fast_noise):
    logits = jnp.log(jnp.array([100 / 0.9] + [1.0] * 1000)).astype(dtype)
    draws = F.sample_atom(
        jax.random.key(0), logits, jnp.ones((10_000, 1001), bool), fast_noise=fast_noise
    )
    assert draws.dtype == dtype
    expected = float(jax.nn.softmax(logits.astype(jnp.float32))[0])
    assert draws[:, 0].astype(jnp.float32).mean() == pytest.approx(expected, abs=0.012)  # 4 sigma.


@pytest.mark.parametrize(
    ("logits", "allowed"), [((50,), (200, 50)), ((200, 50), (50,)), ((20, 1, 50), (10, 50))]
)
def test_every_row_of_a_broadcast_has_a_draw_of_its_own(logits, allowed):
    draws = F.sample_atom(jax.random.key(0), np.zeros(logits), np.ones(allowed, bool))
    assert draws.shape == np.broadcast_shapes(logits, allowed)
    assert len(np.unique(draws.argmax(axis=-1))) > 44  # 49.1 are expected of 200 fair draws.
