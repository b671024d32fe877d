"""Changing the method itself: a generator of our own, a further loss, and three seeds at once.

python examples/own_method.py [MODEL_FOLDER]

The generator has no recurrent cell. It keeps the rule so far as the sum of its atoms' embeddings.
The further loss teaches it not to cite a person's age, except for the young.
"""

import sys
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import nnx
from jaxtyping import Array, PyTree

import jaxlogic
from jaxlogic import nn, training
from jaxlogic.atoms import find_atoms
from jaxlogic.data.adult import load_adult

ROWS, BATCH, SEEDS = 8000, 64, 3
YOUNG = 25
# By default the search replaces the generator's costliest rules. Here we want to see ours alone.
SETTINGS = {"generator.searched_share": 0}


class SumGenerator(nnx.Module):
    """A perceptron on the input and on the sum of the atoms that have been picked."""

    def __init__(self, config: nn.GeneratorConfig, rngs: nnx.Rngs) -> None:
        width = config.width
        self.embed = nn.AtomEmbedding(config.atoms, config.features, width, rngs)
        self.read = nnx.Linear(config.inputs + config.outputs + width, width, rngs=rngs)
        self.hidden = nnx.Linear(2 * width, 2 * width, rngs=rngs)
        self.query = nnx.Linear(2 * width, width, rngs=rngs)

    def start(self, z: Array, belief: Array, present: Array) -> tuple[PyTree, Array]:
        row = nnx.gelu(self.read(jnp.concatenate([z, jnp.log(belief + 1e-4), present])))
        return (row, jnp.zeros_like(row)), jnp.zeros_like(row)

    def step(self, state: PyTree, previous: Array) -> tuple[PyTree, Array]:
        row, picked = state[0], state[1] + previous
        return (row, picked), self.query(nnx.gelu(self.hidden(jnp.concatenate([row, picked]))))


GENERATOR = jaxlogic.CustomGenerator("sum", SumGenerator)


def trainer(
    stage: training.Stage[training.Draft], rate: float, steps: int
) -> Callable[..., PyTree]:
    """A pure function from a key, and any weights to start from, to the stage's trained weights."""
    optimizer = optax.adamw(optax.warmup_cosine_decay_schedule(0.0, rate, 10, steps))
    init, step = training.build_trainer(stage, optimizer)
    batches = stage.batch(np.random.default_rng(0).choice(stage.rows, (steps, BATCH)))

    def train(key: Array, start: PyTree = None) -> PyTree:
        def one_step(
            state: training.TrainState, batch: PyTree
        ) -> tuple[training.TrainState, PyTree]:
            return step(jax.random.fold_in(key, state.step), state, batch)

        state = init(key)
        state = state if start is None else state._replace(params=start)
        return jax.lax.scan(one_step, state, batches)[0].params

    return train


def main(folder: str = "runs/own-method") -> None:
    splits = load_adult()
    X, X_new = splits["train"][:ROWS], splits["train"][ROWS : ROWS + 1000]
    y, y_new = X.pop("income"), X_new.pop("income")

    atoms = find_atoms(X, y, settings=SETTINGS)
    draft = training.start_draft(atoms, X, y, generator=GENERATOR, settings=SETTINGS)
    stage = training.backbone_stage(draft)
    draft = stage.finish(jax.jit(trainer(stage, 3e-3, 500))(jax.random.key(0)))
    draft = training.index_rows(training.calibrate(draft))

    is_age = jnp.array([atom.column == "age" for atom in atoms], float)
    is_older = jnp.array(X["age"].to_numpy() >= YOUNG)

    def age_loss(drawn: training.DrawnRule) -> Array:
        """The expected number of age atoms in the rule of a row that is not young."""
        return 5 * is_older[drawn.position] * (jnp.exp(drawn.logits) @ is_age).sum()

    # Each seed imitates the search, and then learns from its own draws under the further loss.
    keys = jax.random.split(jax.random.key(1), SEEDS)
    taught = jax.jit(jax.vmap(trainer(training.imitation_stage(draft), 1e-2, 250)))(keys)
    stage = training.gumbel_stage(draft, extra_loss=age_loss)
    trained = jax.jit(jax.vmap(trainer(stage, 3e-3, 120)))(keys, taught)

    predict = training.build_predictor(stage)
    predict_seeds, batch = jax.jit(jax.vmap(predict, in_axes=(0, None))), predict.batch(X_new)
    older, actual = X_new["age"].to_numpy() >= YOUNG, y_new.to_numpy() == ">50K"
    for name, params in (("imitation", taught), ("further loss", trained)):
        found = predict_seeds(params, batch)
        accuracy = (found["prediction"] == actual[None]).mean(axis=1)
        cites_age = is_age[found["rule"]].any(axis=2)[:, older].mean(axis=1)
        for seed in range(SEEDS):
            print(
                f"{name}, seed {seed}: accuracy {accuracy[seed]:.3f}, "
                f"age cited for {cites_age[seed]:.1%} of those who are not young"
            )

    best = jax.tree.map(lambda weights: weights[accuracy.argmax()], trained)
    jaxlogic.RuleClassifier.from_draft(stage.finish(best)).save(folder)
    model = jaxlogic.load(folder, code=[GENERATOR])
    print(model.explain(X_new[:2]))


if __name__ == "__main__":
    main(*sys.argv[1:])
