import numpy as np
import pytest
from sklearn import metrics as sk

from jaxlogic import InputError
from jaxlogic.data.targets import Target
from jaxlogic.explain.metrics import prediction_scores
from tests.recount import Recount


def test_metrics_follow_their_definitions(model, test):
    X, y = test[0], test[1].to_numpy()
    records, under = model.explain(X).to_records(), Recount(X)
    predicted, probabilities = model.predict(X), model.predict_proba(X)
    agreement, gaps, excess = [], [], []
    for row, record in enumerate(records):
        rows, label = under(record["atoms"]), record["prediction"]
        stated = record["probabilities"][label]
        agreement.append((predicted[rows] == label).mean())
        if rows.sum() >= 30:
            gaps.append(abs(stated - (y[rows] == label).mean()))
        rows[row] = False
        if rows.any():
            excess.append(stated - (y[rows] == label).mean())
    precision, recall, _ = sk.precision_recall_curve(y == "stays", predicted == "stays")
    expected = {
        "accuracy": sk.accuracy_score(y, predicted),
        "roc_auc": sk.roc_auc_score(y, probabilities[:, 1]),
        "average_precision": sk.average_precision_score(y == "stays", probabilities[:, 1]),
        "log_loss": sk.log_loss(y, probabilities),
        "backbone_log_loss": sk.log_loss(y, model.backbone_proba(X)),
        "paper_pr_auc": sk.auc(recall, precision),
        "sufficiency": np.mean([record["sufficiency"] for record in records]),
        "agreement": np.mean(agreement),
        "confidence_gap": np.mean(gaps),
        "confidence_gap_skipped": 1 - len(gaps) / len(y),
        "overconfidence": np.mean(excess),
        "mean_length": np.mean([len(record["atoms"]) for record in records]),
        "median_support": np.median([record["support"] for record in records]),
        "distinct_rules": len({record["rule"] for record in records}),
        "empty_rule_share": np.mean([not record["atoms"] for record in records]),
    }
    figures = model.evaluate(X, y)
    assert {name: figures[name] for name in expected} == pytest.approx(expected, abs=1e-6)


def test_a_mean_of_nothing_is_none(model, test):
    figures = model.evaluate(test[0][:1], test[1][:1])
    assert (figures["roc_auc"], figures["confidence_gap"], figures["overconfidence"]) == (None,) * 3
    assert figures["confidence_gap_skipped"] == 1


def test_many_classes_are_scored_each_against_the_rest():
    rng = np.random.default_rng(0)
    y, p = rng.integers(4, size=200), rng.dirichlet(np.ones(4), size=200)
    expected = sk.roc_auc_score(y, p, multi_class="ovr")
    assert prediction_scores(Target(classes=(0, 1, 2, 3)), p, y, np.ones(200))[
        "roc_auc"
    ] == pytest.approx(expected)


def test_unknown_labels_are_named(model, test):
    with pytest.raises(InputError, match="'gone'"):
        model.evaluate(test[0], test[1].replace("leaves", "gone"))
