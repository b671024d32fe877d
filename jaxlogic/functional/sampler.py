"""The straight-through Gumbel-softmax sampler."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, PRNGKeyArray, Real


@jax.jit
def sample_atom(
    key: PRNGKeyArray,
    logits: Float[Array, "*batch atoms"],
    allowed: Bool[Array, "*batch atoms"],
    *,
    temperature: Real[ArrayLike, ""] = 1.0,
) -> Float[Array, "*batch atoms"]:
    """Draws an exactly one-hot atom whose gradient is that of the Gumbel-softmax relaxation.

    Args:
        key: Used once.
        logits: The draw follows their softmax over the allowed atoms.
        allowed: At least one atom must be allowed.
        temperature: Shapes the gradient alone. It is traced, so annealing does not recompile.
    """
    noisy = jnp.where(
        allowed, logits + jax.random.gumbel(key, logits.shape, logits.dtype), -jnp.inf
    )
    hard = jax.nn.one_hot(jnp.argmax(noisy, axis=-1), logits.shape[-1], dtype=logits.dtype)
    soft = jax.nn.softmax(jnp.where(allowed, noisy, 0) / temperature, axis=-1, where=allowed)
    # The bracket is exactly zero, so the value carries no rounding residue.
    return hard + (soft - jax.lax.stop_gradient(soft))
