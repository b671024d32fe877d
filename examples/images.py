"""Rules about images: a CNN with BatchNorm is trained as usual, and then explained as it is.

python examples/images.py [PICTURE.png]

The rules read concepts such as "ink in the top-left", and the network reads the pixels. The picture shows
some test digits with their rules' regions marked: green where the concept holds, and red where it does not.
"""

import sys

import jax
import numpy as np
import optax
import pandas as pd
from flax import nnx
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

from jaxlogic import Explanations, RuleClassifier, TrainedBackbone, WithInputs

ROWS = {"top": (0, 2), "upper": (2, 4), "lower": (4, 6), "bottom": (6, 8)}
COLUMNS = {"left": (0, 3), "middle": (3, 5), "right": (5, 8)}
LEVELS = {"ink": 0.06, "much ink": 0.25, "solid ink": 0.6}  # The least mean darkness of a region.
CONCEPTS = {
    f"{level} in the {row}-{column}": (ROWS[row], COLUMNS[column], LEVELS[level])
    for row in ROWS
    for column in COLUMNS
    for level in LEVELS
}


class Cnn(nnx.Module):
    def __init__(self, rngs: nnx.Rngs) -> None:
        self.convolve = nnx.Conv(1, 16, (3, 3), rngs=rngs)
        self.norm = nnx.BatchNorm(16, momentum=0.9, rngs=rngs)
        self.dense = nnx.Linear(4 * 4 * 16, 64, rngs=rngs)
        self.head = nnx.Linear(64, 10, rngs=rngs)

    def __call__(self, images: jax.Array) -> tuple[jax.Array, jax.Array]:
        maps = nnx.relu(self.norm(self.convolve(images[..., None])))
        z = nnx.relu(self.dense(nnx.avg_pool(maps, (2, 2), (2, 2)).reshape(len(images), -1)))
        return z, self.head(z)


def trained_cnn(images: np.ndarray, labels: np.ndarray) -> Cnn:
    """Ordinary training, in which jaxlogic has no part."""
    cnn = Cnn(nnx.Rngs(0))
    optimizer = nnx.Optimizer(
        cnn, optax.adam(optax.cosine_decay_schedule(5e-3, 600)), wrt=nnx.Param
    )

    @nnx.jit
    def step(cnn: Cnn, optimizer: nnx.Optimizer, images: jax.Array, labels: jax.Array) -> None:
        def loss(cnn: Cnn) -> jax.Array:
            return optax.softmax_cross_entropy_with_integer_labels(cnn(images)[1], labels).mean()

        optimizer.update(cnn, nnx.grad(loss)(cnn))

    for some in np.random.default_rng(0).choice(len(images), (600, 64)):
        step(cnn, optimizer, images[some], labels[some])
    cnn.eval()
    return cnn


def with_concepts(images: np.ndarray) -> WithInputs:
    concepts = {
        name: images[:, slice(*rows), slice(*columns)].mean(axis=(1, 2)) >= least
        for name, (rows, columns, least) in CONCEPTS.items()
    }
    return WithInputs(pd.DataFrame(concepts), images)


def draw(images: np.ndarray, reasons: Explanations, path: str) -> None:
    figure = Figure((3 * len(images), 4), layout="constrained")
    for axes, image, reason in zip(figure.subplots(1, len(images)), images, reasons, strict=True):
        axes.imshow(image, cmap="gray_r", extent=(0, 8, 8, 0))
        for atom in reason.atoms:
            (top, bottom), (left, right), _ = CONCEPTS[str(atom.column)]
            colour = "tab:green" if atom.value else "tab:red"
            corner, size = (left + 0.07, top + 0.07), (right - left - 0.14, bottom - top - 0.14)
            axes.add_patch(Rectangle(corner, *size, fill=False, color=colour, linewidth=3))
        title = f"Digit {reason.prediction}, from {reason.support} training rows"
        axes.set(title=title, xlabel="\n".join(map(str, reason.atoms)), xticks=[], yticks=[])
    figure.savefig(path)


def main(path: str = "digits.png") -> None:
    digits = load_digits()
    pixels = digits.images.astype(np.float32) / 16
    images, test_images, y, y_test = train_test_split(pixels, digits.target, random_state=0)
    cnn = trained_cnn(images, y)

    model = RuleClassifier(backbone=TrainedBackbone("digit CNN", cnn)).fit(with_concepts(images), y)
    X_test = with_concepts(test_images)
    reasons = model.explain(X_test[:4])
    print(reasons)
    draw(test_images[:4], reasons, path)
    figures = model.evaluate(X_test, y_test)
    print(
        f"\nAccuracy {figures['accuracy']:.3f}; the CNN alone {figures['backbone_accuracy']:.3f}; "
        f"sufficiency {figures['sufficiency']:.2f}. The picture is in {path}."
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
