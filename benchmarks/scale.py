"""Time and memory as rows, columns, classes and texts grow. Each job has a process of its own."""

import string
import tempfile
from pathlib import Path
from typing import Any

import jax
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from flax import nnx

import jaxlogic
from benchmarks.common import (
    Targets,
    arguments,
    in_new_process,
    markdown,
    publish,
    remembered,
    timed,
)
from jaxlogic.cli.timing import median_seconds
from jaxlogic.config.changes import read_run
from jaxlogic.data.adult import TARGET, load_adult
from jaxlogic.models import runs
from jaxlogic.models.base import fitted_of, table_of
from jaxlogic.models.model_source import Source
from jaxlogic.rules.balancing import balanced

Figures = dict[str, Any]
_LETTERS = str.maketrans("0123456789ABCDEFGHIJKLMNOP", string.ascii_lowercase)
SIZES = (100_000, 1_000_000, 10_000_000)


def write_adult(path: Path, rows: int) -> None:
    """Adult's training rows drawn again and again, with jittered numbers and six columns of noise."""
    adult, rng = load_adult()["train"], np.random.default_rng(rows)

    def part() -> pa.Table:
        frame = adult.iloc[rng.integers(len(adult), size=min(rows, SIZES[0]))].reset_index(
            drop=True
        )
        for name in ("age", "hours-per-week"):
            frame[name] += rng.integers(-2, 3, len(frame))
        frame["fnlwgt"] *= rng.uniform(0.9, 1.1, len(frame))
        noise = {f"noise{at}": rng.normal(size=len(frame)).round(3) for at in range(6)}
        return pa.Table.from_pandas(frame.assign(**noise))

    with pq.ParquetWriter(path, part().schema) as writer:
        for _ in range(max(rows // SIZES[0], 1)):
            writer.write_table(part())


def train(folder: Path, rows: int) -> Figures:
    """`jaxlogic train` on all rows of a Parquet file; then the time to choose rules, uncounted."""
    changes = {"source": str(folder / f"{rows}.parquet"), "target": TARGET, "holdout": 0}
    run = read_run(None, {"data": changes, "out": str(folder / f"model{rows}")})
    result, seconds = timed(lambda: runs.train_run(run, print))
    state, X = fitted_of(result.model), load_adult()["test"]
    y, X = X.pop(TARGET), X.assign(**{f"noise{at}": 0.0 for at in range(6)})
    rows_read = next(state.encode(table_of(result.model, X)))
    choosing = median_seconds(lambda: state.selector.run(rows_read)) / len(X)
    quality = result.model.evaluate(X, y)["roc_auc"]
    return {"seconds": seconds, "choose_ms": 1e3 * choosing, "roc_auc": quality}


def stream(folder: Path, rows: int) -> Figures:
    """`jaxlogic explain --out`, with the smallest model."""
    model = jaxlogic.load(folder / f"model{SIZES[0]}")
    batches = Source(str(folder / f"{rows}.parquet")).explain(model, None)
    return {"seconds": timed(lambda: runs.write_explanations(folder / "out.parquet", batches))[1]}


def shaped(columns: int, classes: int, rows: int = 20_000) -> Figures:
    """Rows of normal noise, whose class follows two of the columns nine times in ten."""
    rng, side = np.random.default_rng(0), int(classes**0.5)
    X = pd.DataFrame(rng.normal(size=(rows + 2000, columns)).astype(np.float32)).add_prefix("x")
    y = pd.qcut(X.x0, side, labels=False) * side + pd.qcut(X.x1, side, labels=False)
    y = y.where(rng.random(len(y)) < 0.9, rng.integers(classes, size=len(y)))
    model, seconds = timed(lambda: jaxlogic.RuleClassifier().fit(X[2000:], y[2000:]))
    known = y[:2000].isin(model.classes_)  # Of very many classes, some have no training row.
    figures = model.evaluate(X[:2000][known], y[:2000][known])
    # The fit has compiled what this runs, as it would have had to for its first prediction.
    balancing = timed(lambda: balanced(fitted_of(model)))[1]
    return {"seconds": seconds, "balancing": balancing / seconds} | {
        key: figures[key] for key in ("roc_auc", "accuracy")
    }


def write_reviews(path: Path, rows: int = 560_000) -> None:
    """A CSV file of Yelp's size. Its texts have 135 words on average, from a Zipf law of 200,000."""
    rng, ranks = np.random.default_rng(0), np.arange(200_000)
    words = pd.Series(
        [np.base_repr(rank, 26).translate(_LETTERS) + "s" for rank in range(len(ranks))]
    ).to_numpy(object)
    chances, effects = (
        np.cumsum(1 / (ranks + 3) ** 1.1),
        rng.laplace(size=len(ranks)) * (ranks > 50),
    )
    for start in range(0, rows, 20_000):
        lengths = rng.lognormal(4.6, 0.8, min(20_000, rows - start)).clip(1, 1000).astype(int)
        drawn = np.split(
            np.searchsorted(chances, rng.random(lengths.sum()) * chances[-1]), lengths.cumsum()[:-1]
        )
        part = pd.DataFrame(
            {
                "text": [" ".join(words[own]) for own in drawn],
                "label": [effects[own].sum() > 0 for own in drawn],
            }
        )
        part.to_csv(path, mode="a", header=not start, index=False)


def train_on_reviews(path: Path) -> Figures:
    """`jaxlogic train` on all of such a file."""
    data = {"source": str(path), "target": "label", "text": ["text"], "holdout": 0.01}
    result, seconds = timed(
        lambda: runs.train_run(read_run(None, {"data": data, "out": f"{path}.model"}), print)
    )
    return {"seconds": seconds, "roc_auc": (result.metrics or {})["roc_auc"]}


def reviews() -> Figures:
    """The figures of `train_on_reviews`, without the memory that writing the file takes."""
    with tempfile.TemporaryDirectory() as folder:
        write_reviews(path := Path(folder, "reviews.csv"))
        return in_new_process(train_on_reviews, path)


class SmallCnn(nnx.Module):
    """Reads pictures in patches of 16 pixels."""

    def __init__(self, rngs: nnx.Rngs) -> None:
        self.convolve = nnx.Conv(3, 8, (16, 16), (16, 16), rngs=rngs)
        self.norm = nnx.BatchNorm(8, rngs=rngs)

    def __call__(self, images: jax.Array) -> jax.Array:
        return nnx.relu(self.norm(self.convolve(images / 255))).mean(axis=(1, 2))


def _mean_colours(images: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    colours = images[:, ::8, ::8].mean(axis=(1, 2)) - 96
    return colours, np.minimum(colours[:, 0], colours[:, 1]) / 8


def fit_images(path: Path, concepts: pd.DataFrame, is_trained: bool) -> Figures:
    """A fit on memory-mapped pictures, whose class is that they are both red and green."""
    X, y = (
        jaxlogic.WithInputs(concepts, np.load(path, mmap_mode="r")),
        concepts.red & concepts.green,
    )
    model = jaxlogic.RuleClassifier(
        backbone=jaxlogic.TrainedBackbone("colours", _mean_colours)
        if is_trained
        else jaxlogic.CustomBackbone("small CNN", SmallCnn),
        settings={"backbone.epochs": 1, "backbone.final_epochs": 0},
    )
    _, seconds = timed(lambda: model.fit(X[2000:], y[2000:]))
    return {"seconds": seconds, "roc_auc": model.evaluate(X[:2000], y[:2000])["roc_auc"]}


def images(rows: int = 133_000, shape: tuple[int, ...] = (224, 224, 3)) -> dict[str, Figures]:
    """Both kinds of backbone on 20 GB of noisy pictures."""
    rng = np.random.default_rng(0)
    concepts = pd.DataFrame(rng.random((rows, 3)) < 0.5, columns=["red", "green", "blue"])
    noise = rng.integers(128, size=(64, *shape), dtype=np.uint8)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "images.npy")
        pictures = np.lib.format.open_memmap(path, "w+", np.uint8, (rows, *shape))
        for row, colours in enumerate(64 * concepts.to_numpy(np.uint8)):
            pictures[row] = noise[row % len(noise)] + colours
        del pictures
        return {
            f"fit, 20 GB of images, {kind}": in_new_process(fit_images, path, concepts, is_trained)
            for kind, is_trained in (("TrainedBackbone", True), ("CustomBackbone", False))
        }


def growing() -> dict[str, Figures]:
    """The jobs whose times and peaks are compared with each other, in one run."""
    with tempfile.TemporaryDirectory() as name:
        folder, results = Path(name), {}
        for rows in SIZES:
            write_adult(folder / f"{rows}.parquet", rows)
            results[f"train, {rows:,} rows"] = in_new_process(train, folder, rows)
        for rows in SIZES[:2]:
            results[f"explain, {rows:,} rows"] = in_new_process(stream, folder, rows)
    return results


def main() -> None:
    folder = arguments(__doc__).parse_args().results
    results = remembered(folder, "scale-rows", growing) | {
        "fit, 1,000 columns": remembered(folder, "scale-columns", in_new_process, shaped, 1000, 4),
        "fit, 100 classes": remembered(folder, "scale-classes", in_new_process, shaped, 20, 100),
        "fit, 961 classes": remembered(folder, "scale-many", in_new_process, shaped, 5, 961, 3000),
        "train, 560,000 reviews": remembered(folder, "scale-reviews", reviews),
    }
    results |= (pictures := remembered(folder, "scale-images", images))
    columns = ["seconds", "gigabytes", "choose_ms", "roc_auc"]
    publish(
        markdown(["Job", *columns], ([job, *map(own.get, columns)] for job, own in results.items()))
    )

    targets = Targets()
    small, middle, large = (results[f"train, {rows:,} rows"] for rows in SIZES)
    short, long = (results[f"explain, {rows:,} rows"] for rows in SIZES[:2])
    for name, (less, more) in {
        "train, 1M over 100k rows": (small, middle),
        "train, 10M over 1M rows": (middle, large),
        "explain, 1M over 100k rows": (short, long),
    }.items():
        targets.at_most(f"{name}: time", more["seconds"] / less["seconds"], 12)
    targets.at_most(
        "choosing, 10M over 100k rows: time", large["choose_ms"] / small["choose_ms"], 1.25
    )
    targets.at_most(
        "explain, 1M over 100k rows: memory", long["gigabytes"] / short["gigabytes"], 1.25
    )
    targets.at_most("train, 10M rows: GB", large["gigabytes"], 8)
    targets.at_most("train, 560,000 reviews: GB", results["train, 560,000 reviews"]["gigabytes"], 4)
    targets.at_most("fit, 100 classes: balancing", results["fit, 100 classes"]["balancing"], 0.2)
    for job, own in pictures.items():
        targets.at_most(f"{job}: GB", own["gigabytes"], 2)
    targets.finish()


if __name__ == "__main__":
    main()
