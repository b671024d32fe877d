"""Stores what a release promises to keep: small models of its format, with their outputs."""

import gzip
import json
import pickle
from pathlib import Path

from jaxlogic import RuleClassifier, RuleRegressor, __version__, load
from jaxlogic.io.manifest import FORMAT
from tests.tables import bills, customers, reviews

FIXTURES = Path(__file__).parent / "fixtures"
SMALL = {"backbone.width": 8, "backbone.trees": 16, "generator.width": 16, "estimator.width": 8}


def models():
    """Each model by name, with rows that it has not seen."""
    (X, y), new, texts = customers(600, 0), customers(200, 1), reviews(12, 1)[0]
    X.loc[::15, "age"] = new[0].loc[::5, "age"] = -9
    rows, own = (
        new[0][:12].astype({"signup": "string"}),
        {"special_values": [-9], "settings": SMALL},
    )
    table = RuleClassifier(**own).fit(X, y)
    yield "table", table, rows
    yield "regression", RuleRegressor(selector="search", **own).fit(X, bills(X)), rows
    yield "book", table.condense(12).with_threshold(0.4).steer(strike=2).recount(*new), rows
    yield (
        "list",
        RuleClassifier(selector="list", max_rules=10, monotone={"age": 1}, **own).fit(X, y),
        rows,
    )
    design = {"sample_weight": 1 + X.index % 3, "groups": X.index // 2}
    yield "weighted", RuleClassifier(selector="search", **own).fit(X, y, **design), rows
    groups = {"BLAME": ["rude", "refund", "not good"]}
    reader = RuleClassifier(
        selector="search", text_columns="text", word_groups=groups, settings=SMALL
    )
    yield "text", reader.fit(*reviews(400, 0)), texts
    yield "referring", table.condense(12).with_referral(*customers(1500, 2), precision=0.8), rows
    yield "erased", table.steer(ban="city"), rows
    yield "banned", reader.steer(ban="refund", data=reviews(400, 0)[0]), texts


def main():
    release, folder = FIXTURES / f"release-{__version__}", FIXTURES / f"format{FORMAT}"
    if folder.exists():
        return
    release.mkdir()
    for name, model, rows in models():
        model.save(folder / name)
        model = load(folder / name)  # A book's folder lacks the rows that some details need.
        stored = {
            "rows": json.loads(rows.to_json(orient="records")),
            "records": model.explain(rows, details=True).to_records(),
            "steering": model.steering_,
        }
        (folder / f"{name}.json").write_text(json.dumps(stored), "utf-8")
        if name == "book":
            (release / "book.pickle.gz").write_bytes(gzip.compress(pickle.dumps(model), mtime=0))


if __name__ == "__main__":
    main()
