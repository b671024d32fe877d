"""Quality on text: rules against their backbone, against TF-IDF, and under word deletion."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

from benchmarks.common import TEXTS, Split, Targets, arguments, load, markdown, remembered
from jaxlogic import RuleClassifier
from jaxlogic.data.tokens import delete_phrases, is_word, tokenise

TINY_BERT = "google/bert_uncased_L-2_H-128_A-2"


class Run(NamedTuple):
    """A backbone, and the part of each dataset that two cores can afford with it."""

    backbone: str | None
    settings: dict[str, Any]
    datasets: tuple[str, ...] = TEXTS
    rows: int | None = None
    test_rows: int | None = None


TUNED = {"text.fine_tune": True}
FROZEN = {"text.fine_tune": False}
RUNS = {
    "bag": Run(None, {}),
    "bert-tiny-tuned": Run(TINY_BERT, TUNED),
    "minilm-tuned": Run(
        "sentence-transformers/all-MiniLM-L6-v2",
        TUNED | {"text.epochs": 1},
        ("clickbait",),
        12_000,
        3000,
    ),
    "bert-base-frozen": Run("google-bert/bert-base-uncased", FROZEN, ("clickbait",), 3000, 800),
    "roberta-base-frozen": Run("FacebookAI/roberta-base", FROZEN, ("clickbait",), 3000, 800),
}
COLUMNS = [
    "rows",
    "backbone_accuracy",
    "accuracy",
    "overconfidence",
    "sufficiency",
    "median_support",
    "rule_drop",
    "random_drop",
]


def deletion(model: RuleClassifier, X: pd.DataFrame) -> dict[str, float]:
    """The mean fall of the belief in the predicted class, without the rule's or random words."""
    rng = np.random.default_rng(0)
    reasons = [reason for reason in model.explain(X) if reason.atoms]
    X = X.iloc[[reason.row for reason in reasons]].reset_index(drop=True)
    erased = {"rule_drop": X.copy(), "random_drop": X.copy()}
    for row, reason in enumerate(reasons):
        for name in X:
            text = X.at[row, name]
            own = {w for atom in reason.atoms if atom.column == name for w in tokenise(atom.value)}
            others = rng.permutation(sorted(set(filter(is_word, tokenise(text)))))[: len(own)]
            for frame, words in zip(erased.values(), (list(own), list(others)), strict=True):
                frame.at[row, name] = delete_phrases(text, [[word] for word in words])
    predicted = np.arange(len(X)), np.searchsorted(model.classes_, [r.prediction for r in reasons])
    before = model.backbone_proba(X)[predicted]
    return {
        key: (before - model.backbone_proba(frame)[predicted]).mean()
        for key, frame in erased.items()
    }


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
    """One fit, its figures, and its first 50 explanations to read."""
    split = load(name, folder, 0).head(run.rows, run.test_rows)
    model = RuleClassifier(text_columns=list(split.X), backbone=run.backbone, settings=run.settings)
    model.fit(split.X, split.y)
    figures = model.evaluate(split.X_test, split.y_test) | deletion(
        model, split.X_test[: len(split.X_test) // 5]
    )
    examples = [
        [str(reason), *split.X_test.iloc[reason.row]] for reason in model.explain(split.X_test[:50])
    ]
    peer = {"tf_idf": tf_idf_accuracy(split)} if run.backbone is None else {}
    return figures | peer | {"rows": len(split.X), "examples": examples}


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
    print(markdown(["Backbone", "Data", "tf_idf", *COLUMNS], rows))

    targets = Targets()
    for (key, name), figures in results.items():
        if RUNS[key].rows:
            continue  # On a sample, too few words are common enough to judge the rules.
        label = f"{key}, {name}"
        targets.at_least(
            f"{label}: accuracy", figures["accuracy"], figures["backbone_accuracy"] - 0.005
        )
        targets.at_most(f"{label}: overconfidence", figures["overconfidence"], 0.02)
        targets.at_least(
            f"{label}: rule_drop", figures["rule_drop"], 3 * abs(figures["random_drop"])
        )
        if name == "yelp":
            targets.at_least(f"{label}: median_support", figures["median_support"], 100)
        if key == "bag":
            targets.at_least(
                f"{label}: accuracy against TF-IDF", figures["accuracy"], figures["tf_idf"] - 0.01
            )
    targets.finish()


if __name__ == "__main__":
    main()
