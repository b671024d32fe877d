"""The straight-through Gumbel-softmax sampler."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, PRNGKeyArray, Real

from jaxlogic.functional.checks import kernel


def straight_through(value: Array, surrogate: Array) -> Array:
    """`value`, with the gradient of `surrogate`."""
    # The bracket is exactly zero, so the result carries no rounding residue.
    return value + (surrogate - jax.lax.stop_gradient(surrogate))


def relaxed_argmax(
    scores: Array, allowed: Array, temperature: Array | float
) -> tuple[Array, Array]:
    """The best allowed score's position, and its one-hot with the gradient of a softmax."""
    winner = jnp.argmax(jnp.where(allowed, scores, -jnp.inf), axis=-1)
    relaxed = jax.nn.softmax(jnp.where(allowed, scores, 0) / temperature, axis=-1, where=allowed)
    return winner, straight_through(
        jax.nn.one_hot(winner, scores.shape[-1], dtype=scores.dtype), relaxed
    )


@kernel()
def sample_atom(
    key: PRNGKeyArray,
    logits: Real[Array, "*#batch #atoms"],
    allowed: Bool[Array, "..."],
    *,
    temperature: Real[Array, "..."] = 1.0,  # type: ignore[assignment]
) -> Float[Array, "... _"]:
    """Draws an exactly one-hot atom whose gradient is that of the Gumbel-softmax relaxation.

    `logits` and `allowed` broadcast against each other, and every row of the result is a draw of
    its own.

    Args:
        key: Used once.
        logits: The draw follows their softmax over the allowed atoms, in any float type.
        allowed: At least one atom of each row must be allowed.
        temperature: Shapes the gradient alone. It is traced, so annealing does not recompile.
    """
    try:
        shape = jnp.broadcast_shapes(logits.shape, allowed.shape)
    except ValueError:
        raise ValueError(
            f"sample_atom: allowed has the shape {allowed.shape}, which does not broadcast against "
            f"that of logits, {logits.shape}."
        ) from None
    # In half precision, Gumbel noise is too coarse in its tail to draw fairly among many atoms.
    wide = jnp.float64 if logits.dtype == jnp.float64 else jnp.float32
    scores = jnp.broadcast_to(logits.astype(wide), shape) + jax.random.gumbel(key, shape, wide)
    _, one_hot = relaxed_argmax(
        scores, jnp.broadcast_to(allowed, shape), jnp.asarray(temperature, wide)
    )
    return one_hot.astype(logits.dtype) if jnp.issubdtype(logits.dtype, jnp.floating) else one_hot
