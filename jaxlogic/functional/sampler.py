"""The straight-through Gumbel-softmax sampler."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, PRNGKeyArray, Real

from jaxlogic.functional.checks import kernel
from jaxlogic.functional.noise import gumbel_noise


def straight_through(value: Array, surrogate: Array) -> Array:
    """`value`, with the gradient of `surrogate`."""
    # The difference is exactly zero, so the result is `value` without any rounding.
    return value + (surrogate - jax.lax.stop_gradient(surrogate))


def with_gumbel_noise(key: PRNGKeyArray, logits: Array, fast_noise: bool) -> Array:
    """The scores of which `sample_atom` takes the largest, given the same key."""
    # In half precision, Gumbel noise is too coarse in its tail to draw fairly among many atoms.
    wide = jnp.float64 if logits.dtype == jnp.float64 else jnp.float32
    noise = (
        gumbel_noise(key, logits.shape)
        if fast_noise
        else jax.random.gumbel(key, logits.shape, wide)
    )
    return logits.astype(wide) + noise.astype(wide)


@kernel("fast_noise")
def sample_atom(
    key: PRNGKeyArray,
    logits: Real[Array, "*#batch #atoms"],
    allowed: Bool[Array, "..."],
    *,
    temperature: Real[Array, "..."] = 1.0,  # type: ignore[assignment]
    fast_noise: bool = False,
) -> Float[Array, "... _"]:
    """Draws an exactly one-hot atom whose gradient is that of the Gumbel-softmax relaxation.

    `logits` and `allowed` broadcast against each other, and every row of the result is a draw of
    its own.

    Args:
        key: Used once.
        logits: The draw follows their softmax over the allowed atoms, in any float type.
        allowed: At least one atom of each row must be allowed.
        temperature: Shapes the gradient alone. It is traced, so annealing does not recompile.
        fast_noise: Whether the noise is a hash of the key, as in `fit`, and not `jax.random.gumbel`. The
            draws have the same distribution, and take a CPU less time.
    """
    try:
        shape = jnp.broadcast_shapes(logits.shape, allowed.shape)
    except ValueError:
        raise ValueError(
            f"sample_atom: allowed has the shape {allowed.shape}, which does not broadcast against "
            f"that of logits, {logits.shape}."
        ) from None
    scores = with_gumbel_noise(key, jnp.broadcast_to(logits, shape), fast_noise)
    allowed = jnp.broadcast_to(allowed, shape)
    winner = jnp.argmax(jnp.where(allowed, scores, -jnp.inf), axis=-1)
    softened = jnp.where(allowed, scores, 0) / jnp.asarray(temperature, scores.dtype)
    one_hot = straight_through(
        jax.nn.one_hot(winner, shape[-1], dtype=scores.dtype),
        jax.nn.softmax(softened, axis=-1, where=allowed),
    )
    return one_hot.astype(logits.dtype) if jnp.issubdtype(logits.dtype, jnp.floating) else one_hot
