"""Quality on text: rules against their backbone and TF-IDF, under word deletion, and as reasons."""

import json
from argparse import Namespace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

from benchmarks.common import (
    TEXTS,
    Split,
    Targets,
    arguments,
    fitted,
    load,
    markdown,
    publish,
    remembered,
)
from jaxlogic import RuleClassifier, analysis

TINY_BERT = "google/bert_uncased_L-2_H-128_A-2"
MINI_LM = "sentence-transformers/all-MiniLM-L6-v2"
SENTIMENT = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"


class Run(NamedTuple):
    """A backbone, and the part of each dataset that two cores can afford with it."""

    backbone: str | None
    datasets: tuple[str, ...]
    fine_tune: bool = False
    rows: int | None = None
    test_rows: int | None = None
    word_vectors: str | None = None


RUNS = {
    "bag": Run(None, TEXTS),
    "bag-vectors": Run(None, ("yelp", "sst2", "ag_news"), word_vectors=MINI_LM),
    "distilbert": Run(SENTIMENT, ("sst2",), test_rows=600),
    "minilm": Run(MINI_LM, ("trec",)),
    "bert-base": Run("google-bert/bert-base-uncased", ("clickbait",), rows=3000, test_rows=800),
    "bert-tiny-tuned": Run(TINY_BERT, ("clickbait",), fine_tune=True),
}
# The least sufficiency: 0.1 below what rules reach if they may cite any word, and groups need no meaning.
SUFFICIENCY = {
    ("bag", "yelp"): 0.79,
    ("bag", "sst2"): 0.41,
    ("bag", "trec"): 0.58,
    ("bag", "clickbait"): 0.87,
    ("bag", "ag_news"): 0.73,
    ("distilbert", "sst2"): 0.4,
    ("minilm", "trec"): 0.52,
}
# Of 40 explanations with each dataset's better backbone, how many must be fair.
FAIR = {
    ("distilbert", "sst2"): 28,
    ("minilm", "trec"): 32,
    ("bag-vectors", "ag_news"): 32,
    ("bag-vectors", "yelp"): 32,
    ("bag-vectors", "sst2"): 26,
}
SAMPLE_SEED, MOST_MISLEADING = 2026, 5
LABELS = Path(__file__).parent / "labelled_reasons"
COLUMNS = [
    "rows",
    "backbone_accuracy",
    "accuracy",
    "overconfidence",
    "interval_gap",
    "sufficiency",
    "no_reason",
    "gap_with_reason",
    "median_support",
    "without_rule",
    "without_random",
]


def tf_idf_accuracy(split: Split) -> float:
    """The better of scikit-learn's defaults and a stronger usual setting, with word pairs."""
    train, test = (X.agg(" ".join, axis=1) for X in (split.X, split.X_test))
    strong = TfidfVectorizer(sublinear_tf=True, ngram_range=(1, 2), min_df=2)
    peers = [
        (TfidfVectorizer(), LogisticRegression(max_iter=500)),
        (strong, LogisticRegression(C=10, max_iter=500)),
    ]
    return max(
        make_pipeline(*steps).fit(train, split.y).score(test, split.y_test) for steps in peers
    )


def measure(folder: Path, name: str, run: Run) -> dict[str, Any]:
    """One fit, its figures, and 40 random explanations to read."""
    split = load(name, folder, 0).head(run.rows, run.test_rows)
    settings = {"text.fine_tune": run.fine_tune, "text.word_vectors": run.word_vectors}
    model = RuleClassifier(text_columns=list(split.X), backbone=run.backbone, settings=settings)
    model.fit(split.X, split.y)
    figures = model.evaluate(split.X_test, split.y_test) | analysis.faithfulness(
        model, split.X_test[:500]
    )
    reasons = model.explain(split.X_test).to_frame()
    middles = (reasons.interval_low + reasons.interval_high) / 2
    figures["interval_gap"] = middles.mean() - figures["accuracy"]
    has_reason = ~reasons.weak.str.contains("no reason")
    figures["no_reason"] = 1 - has_reason.mean()
    is_right = (reasons.prediction == split.y_test).to_numpy(bool)
    gaps = reasons.filter(like="probability_").max(axis=1) - is_right
    figures["gap_with_reason"] = gaps[has_reason].mean()
    rows = np.random.default_rng(SAMPLE_SEED).choice(len(reasons), 40, replace=False)
    examples = [
        {"row": int(row), "texts": split.X_test.iloc[row].tolist(), "explanation": str(reason)}
        for row, reason in zip(rows, model.explain(split.X_test.iloc[rows]), strict=True)
    ]
    peer = {"tf_idf": tf_idf_accuracy(split)} if run.backbone is None else {}
    return figures | peer | {"rows": len(split.X), "examples": examples}


def sufficiency(options: Namespace, name: str, seed: int) -> float:
    """That of the default model with another seed."""
    split = load(name, options.data, seed)
    return fitted(options, name, seed).evaluate(split.X_test, split.y_test)["sufficiency"]


def labelled(key: str, name: str, examples: list[dict[str, Any]]) -> pd.DataFrame:
    """The stored labels of one run's explanations, and whether each `is_current` in this run's."""
    lines = (LABELS / f"{key}-{name}.jsonl").read_text("utf-8").splitlines()
    labels = pd.DataFrame(map(json.loads, lines))
    now = {example["row"]: example["explanation"] for example in examples}
    return labels.assign(is_current=labels.row.map(now) == labels.explanation)


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("--only", nargs="+", choices=list(RUNS), default=list(RUNS))
    options = parser.parse_args()
    results = {
        (key, name): remembered(
            options.results, f"text-{key}-{name}", measure, options.data, name, RUNS[key]
        )
        for key in options.only
        for name in RUNS[key].datasets
    }
    rows = (
        [*key, figures.get("tf_idf"), *(figures[c] for c in COLUMNS)]
        for key, figures in results.items()
    )
    publish(markdown(["Backbone", "Data", "tf_idf", *COLUMNS], rows))

    targets = Targets()
    for (key, name), figures in results.items():
        label = f"{key}, {name}"
        targets.at_most(f"{label}: overconfidence", figures["overconfidence"], 0.02)
        targets.at_most(f"{label}: gap with a reason", abs(figures["gap_with_reason"]), 0.025)
        targets.at_most(f"{label}: interval gap", abs(figures["interval_gap"]), 0.02)
        targets.at_least(
            f"{label}: accuracy", figures["accuracy"], figures["backbone_accuracy"] - 0.005
        )
        if (key, name) in SUFFICIENCY:
            further = (
                remembered(options.results, f"text-{name}-{seed}", sufficiency, options, name, seed)
                for seed in range(1, options.seeds)
                if key == "bag"
            )
            lowest = min([figures["sufficiency"], *further])
            targets.at_least(f"{label}: lowest sufficiency", lowest, SUFFICIENCY[key, name])
        if (key, name) in FAIR:
            labels = labelled(key, name, figures["examples"])
            is_unmarked = ~labels.explanation.str.contains("\nWEAK")
            misleading = ((labels.verdict == "misleading") & is_unmarked).sum()
            targets.at_least(f"{label}: fair", (labels.verdict == "fair").sum(), FAIR[key, name])
            targets.at_most(f"{label}: misleading and not marked", misleading, MOST_MISLEADING)
            targets.at_most(f"{label}: labels of other explanations", (~labels.is_current).sum(), 0)
    targets.finish()


if __name__ == "__main__":
    main()
