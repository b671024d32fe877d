"""Rules about images: a small CNN of our own reads the pixels, and the atoms are about ink."""

import functools
import tempfile

import jax
import numpy as np
import pandas as pd
from flax import nnx
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

import jaxlogic
from jaxlogic import CustomAtom, CustomBackbone, RuleClassifier

ROWS = {"top": slice(0, 2), "upper": slice(2, 4), "lower": slice(4, 6), "bottom": slice(6, 8)}
COLUMNS = {"left": slice(0, 3), "middle": slice(3, 5), "right": slice(5, 8)}
# The mean darkness of a region, from 0 to 1, that each wording stands for.
LEVELS = {
    "no": (0, 0.06),
    "ink": (0.06, 2),
    "little": (0, 0.25),
    "much": (0.25, 2),
    "solid": (0.6, 2),
}


class Cnn(nnx.Module):
    def __init__(self, rngs: nnx.Rngs) -> None:
        self.convolve = nnx.Conv(1, 16, (3, 3), rngs=rngs)
        self.dense = nnx.Linear(4 * 4 * 16, 64, rngs=rngs)

    def __call__(self, images: jax.Array, key: jax.Array | None) -> jax.Array:
        maps = nnx.avg_pool(nnx.relu(self.convolve(images[..., None])), (2, 2), (2, 2))
        return nnx.relu(self.dense(maps.reshape(len(images), -1)))


def as_images(frame: pd.DataFrame) -> np.ndarray:
    return frame.to_numpy(np.float32).reshape(-1, 8, 8) / 16


def has_ink(row: str, column: str, level: str, frame: pd.DataFrame) -> np.ndarray:
    darkness = as_images(frame)[:, ROWS[row], COLUMNS[column]].mean(axis=(1, 2))
    low, high = LEVELS[level]
    return (low <= darkness) & (darkness < high)


ATOMS = [
    CustomAtom(
        f"{level} ink in the {row}-{column}".replace("ink ink", "ink"),
        functools.partial(has_ink, row, column, level),
    )
    for row in ROWS
    for column in COLUMNS
    for level in LEVELS
]
BACKBONE = CustomBackbone("digit CNN", Cnn, as_images)


def main() -> None:
    X, X_test, y, y_test = train_test_split(*load_digits(return_X_y=True), random_state=0)
    model = RuleClassifier(backbone=BACKBONE, atoms=ATOMS, settings={"atoms.discover": False})
    model.fit(X, y)

    with tempfile.TemporaryDirectory() as folder:
        model.save(folder)  # The folder holds the names of our code, and never the code.
        loaded = jaxlogic.load(folder, code=[BACKBONE, *ATOMS])
    print(loaded.explain(X_test[:3]))
    figures = loaded.evaluate(X_test, y_test)
    print(f"\nAccuracy {figures['accuracy']:.3f}; the CNN alone {figures['backbone_accuracy']:.3f}")


if __name__ == "__main__":
    main()
