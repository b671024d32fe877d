"""A rule picker trained from scratch with `jaxlogic.functional` alone, on any JAX device.

Each input draws two atoms that hold on it. The forward pass counts the rule exactly; the backward
pass goes through an estimator of those counts, which learns beside it.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax

from jaxlogic import functional as F

ROWS, FEATURES, LENGTH, BATCH, STEPS = 8192, 8, 2, 256, 600
NAMES = ["always", *(f"x{at} {op} 0" for op in (">=", "<") for at in range(FEATURES))]
OPTIMISER = optax.adam(0.02)
Params = dict[str, jax.Array]


def make_data() -> tuple[jax.Array, jax.Array]:
    """The truth of each atom, with atom 0 always true; and labels that follow two features."""
    x = jax.random.normal(jax.random.key(0), (ROWS, FEATURES))
    return jnp.hstack([jnp.ones((ROWS, 1), bool), x >= 0, x < 0]), (x[:, 2] >= 0) & (x[:, 5] < 0)


def count(tables: Any, rules: jax.Array) -> jax.Array:
    """Each rule's rows of each class, from one packed table for each class."""
    return jnp.stack([F.count_coverage(bits, rules) for bits in tables], axis=1)


def draw(key: jax.Array, params: Params, truth: jax.Array, sharpness: float = 1.0) -> jax.Array:
    """For each row, `[length, atoms]` one-hots of distinct atoms that hold on it."""
    hidden = jnp.tanh((2.0 * truth - 1) @ params["read"])
    scores, allowed, one_hots = sharpness * hidden @ params["write"], truth, []
    for step_key in jax.random.split(key, LENGTH):
        one_hots.append(F.sample_atom(step_key, scores, allowed))
        allowed &= one_hots[-1] == 0
    return jnp.stack(one_hots, axis=1)


def estimate(params: Params, one_hots: jax.Array) -> jax.Array:
    """A guess at each rule's share of positive rows, and its share of all rows."""
    return jax.nn.sigmoid(jnp.tanh(one_hots.sum(axis=1) @ params["embed"] - 1) @ params["guess"])


def loss(params: Params, key: jax.Array, tables: Any, truth: jax.Array, y: jax.Array) -> jax.Array:
    one_hots = draw(key, params, truth)
    counts = count(tables, one_hots.argmax(axis=-1))
    exact = jnp.stack([F.smooth_counts(counts, 1.0)[:, 1], counts.sum(axis=1) / ROWS], axis=1)
    errors = estimate(params, jax.lax.stop_gradient(one_hots)) - exact
    guess = estimate(jax.lax.stop_gradient(params), one_hots)[:, 0]
    positive = exact[:, 0] + (guess - jax.lax.stop_gradient(guess))
    fit = jnp.square(positive - y)
    return (fit + F.uncertainty_weighted_loss(errors, params["log_sigmas"])).mean()


@jax.jit
def train(key: jax.Array, params: Params, tables: Any, truth: jax.Array, y: jax.Array) -> Params:
    def step(state: Any, key: jax.Array) -> tuple[Any, None]:
        (params, optimiser), (row_key, draw_key) = state, jax.random.split(key)
        rows = jax.random.randint(row_key, (BATCH,), 0, ROWS)
        updates, optimiser = OPTIMISER.update(
            jax.grad(loss)(params, draw_key, tables, truth[rows], y[rows]), optimiser
        )
        return (optax.apply_updates(params, updates), optimiser), None

    return jax.lax.scan(step, (params, OPTIMISER.init(params)), jax.random.split(key, STEPS))[0][0]


def main() -> None:
    truth, y = make_data()
    tables = [F.pack_truth(truth & (y == label)[:, None]) for label in (False, True)]
    atoms, rng = len(NAMES), np.random.default_rng(0)
    shapes = {
        "read": (atoms, 32),
        "write": (32, atoms),
        "embed": (atoms, 32),
        "guess": (32, 2),
    }
    params = {
        name: jnp.asarray(rng.normal(0, 0.1, shape), jnp.float32) for name, shape in shapes.items()
    }
    params = train(jax.random.key(1), params | {"log_sigmas": jnp.zeros(2)}, tables, truth, y)

    picked = draw(jax.random.key(2), params, truth, sharpness=1e6).argmax(axis=-1)  # The likeliest.
    rules = F.make_lean(F.pack_truth(truth), picked)
    counts = count(tables, rules)
    for row in (int(y.argmax()), int(y.argmin())):
        rule = " AND ".join(NAMES[atom] for atom in rules[row].tolist() if atom) or NAMES[0]
        print(f"IF {rule} THEN {counts[row, 1]} of {counts[row].sum()} rows are positive")
    print(f"Accuracy {(counts.argmax(axis=1) == y).mean():.3f}")


if __name__ == "__main__":
    main()
