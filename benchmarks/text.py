"""Quality on text: rules against their backbone, against TF-IDF, and under word deletion."""

from pathlib import Path
from typing import Any, NamedTuple

from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

from benchmarks.common import TEXTS, Split, Targets, arguments, load, markdown, remembered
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


RUNS = {
    "bag": Run(None, TEXTS),
    "distilbert": Run(SENTIMENT, ("sst2",)),
    "minilm": Run(MINI_LM, ("trec",)),
    "bert-base": Run("google-bert/bert-base-uncased", ("clickbait",), rows=3000, test_rows=800),
    "bert-tiny-tuned": Run(TINY_BERT, ("clickbait",), fine_tune=True),
}
# The accuracy that the rules are held to, how far they may trail it, and their least sufficiency.
BOUNDS = {
    ("bag", "yelp"): ("tf_idf", 0.003, 0.72),
    ("bag", "sst2"): ("tf_idf", 0.005, 0.55),
    ("distilbert", "sst2"): ("backbone_accuracy", 0.02, None),
    ("bag", "trec"): ("backbone_accuracy", 0.015, 0.7),
    ("minilm", "trec"): ("backbone_accuracy", 0.015, 0.7),
    ("bert-base", "clickbait"): ("backbone_accuracy", 0.02, 0.8),
}
COLUMNS = [
    "rows",
    "backbone_accuracy",
    "accuracy",
    "overconfidence",
    "sufficiency",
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
    settings = {"text.fine_tune": run.fine_tune}
    model = RuleClassifier(text_columns=list(split.X), backbone=run.backbone, settings=settings)
    model.fit(split.X, split.y)
    figures = model.evaluate(split.X_test, split.y_test) | analysis.faithfulness(
        model, split.X_test[:500]
    )
    sample = split.X_test.sample(40, random_state=0)
    examples = [[str(reason), *sample.iloc[reason.row]] for reason in model.explain(sample)]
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
        label = f"{key}, {name}"
        targets.at_most(f"{label}: overconfidence", figures["overconfidence"], 0.02)
        peer, margin, sufficiency = BOUNDS.get((key, name), ("backbone_accuracy", 0.005, None))
        targets.at_least(f"{label}: accuracy", figures["accuracy"], figures[peer] - margin)
        if sufficiency:
            targets.at_least(f"{label}: sufficiency", figures["sufficiency"], sufficiency)
    targets.finish()


if __name__ == "__main__":
    main()
