"""What the report says of a book or a list, against the rows that it describes."""

import json
import re

import numpy as np
import pandas as pd
import pytest

from jaxlogic import RuleClassifier, load
from jaxlogic.analysis.reports import strike_lines
from jaxlogic.models.base import predictions_of
from tests.analysis.test_report import column, downloaded, figures, go
from tests.command_line import jaxlogic as run
from tests.recount import Recount
from tests.tables import claims, customers


def visit(page, address):
    go(page, lambda: page.evaluate("address => { location.hash = address }", address))


@pytest.fixture(scope="module")
def book(model):
    return model.condense(12)


@pytest.fixture(scope="module")
def ordered(model):
    return model.condense(10, selector="list")


def test_a_lists_page_speaks_of_the_rows_that_reach_a_rule(show, ordered, test):
    (X, y), page, rule = test, show(ordered, *test), ordered.book_.iloc[3]
    gets = (ordered.explain(X).to_frame().rule_id == rule.rule_id).to_numpy()
    assert Recount(X)(rule.atoms).sum() > gets.sum() > 0
    visit(page, f"view=rows&rule={rule.rule_id}")
    card, right = page.inner_text("#rule-card"), (y[gets] == rule.prediction).mean()
    assert f"Right for {right:.1%} of the {gets.sum()} that reach this rule and satisfy it" in card
    assert "whichever rule" not in card
    missed = (
        page.locator("article.card").first.locator(".others:not(.later) li").all_text_contents()
    )
    row = X[gets][:1]
    for line, earlier in zip(missed, ordered.book_[:3].itertuples(), strict=True):
        failed = [atom for atom in earlier.atoms if not Recount(row)([atom])[0]]
        needs = line.partition("needs ")[2].split("; ")
        assert line.startswith(f"Rule {earlier.rule_id} ") and len(needs) == len(failed)
        assert all(atom["column"] in need for atom, need in zip(failed, needs, strict=True))


@pytest.mark.parametrize("classes", [2, pytest.param(3, marks=pytest.mark.slow)])
def test_a_row_shows_the_sums_by_which_it_got_its_rule(classes, show, book, train, test):
    if classes == 3:
        book = RuleClassifier(max_rules=10).fit(
            train[0], train[1].mask(train[0].age > 65, "retires")
        )
    page = show(book, test[0])
    printed = [line.split("\t") for line in page.inner_text("#card-table tbody").splitlines()]
    assert [[term, *map(int, points)] for term, *points, _ in printed] == book.scorecard_.iloc[
        :, :-1
    ].values.tolist()
    assert "and the scorecard" in page.text_content(".signature")
    visit(page, "view=rows")
    for card, reason in zip(
        page.locator("article.card").all(),
        book.explain(test[0][:8], details="choice"),
        strict=False,
    ):
        lines = [
            line.locator("td").all_text_contents() for line in card.locator(".sums tbody tr").all()
        ]
        assert [[figures(line[0])[0], *map(int, line[2:])] for line in lines] == [
            [rule[key] for key in ("rule_id", "distance", "charge", "sum")]
            for rule in reason.choice["rules"]
        ]
        assert lines[0][0].endswith("won")
        assert card.locator(".terms tbody .rule").all_text_contents() == [
            term["term"] for term in reason.choice["terms"]
        ]


def test_where_the_backbone_chooses_the_page_lists_what_it_reads_and_a_rows_true_rules(
    show, model, test
):
    book = model.condense(12, chooser="backbone")
    X, page = test[0], show(book, *test)
    assert page.locator("#read-columns .item").all_text_contents() == list(X)
    visit(page, "view=rows")
    holds = {
        rule.rule_id: Recount(X)(rule.atoms) for rule in book.book_.itertuples() if rule.rule_id
    }
    others = 0
    for card, reason in zip(page.locator("article.card").all()[:12], book.explain(X), strict=False):
        believed = float(
            re.search(r"believes [<>]?([\d.]+)%", card.locator(".belief").inner_text())[1]
        )
        assert believed == pytest.approx(100 * reason.belief[reason.prediction], abs=0.11)
        shown = {figures(line)[0] for line in card.locator(".others li").all_text_contents()}
        assert shown == {n for n, rows in holds.items() if rows[reason.row]} - {reason.rule_id}
        others += len(shown)
    assert others


@pytest.mark.parametrize("form", ["book", "ordered"])
def test_the_advice_on_striking_is_what_striking_does(show, form, request):
    model, (X, y) = request.getfixturevalue(form), customers(1500, 2)
    given = model.explain(X).to_frame().rule_id
    worst = given[given > 0].mode()[0]
    y = y.mask(given == worst, y.map({"stays": "leaves", "leaves": "stays"}))
    line = show(model, X, y).locator("#strikes tbody tr").first.inner_text()
    after = model.steer(strike=worst).explain(X).to_frame()
    wrong = [(own != y).sum() for own in (model.predict(X), after.prediction)]
    assert figures(line)[0] == worst and "clearly wrong for the rows" in line
    assert ("Strike" in line) == (wrong[1] <= wrong[0])
    heir = after.rule_id[given == worst].value_counts()
    assert re.search(rf"{heir.iloc[0]} (rows )?would go to rule {heir.index[0]}\b", line)
    change = "stay at {}" if wrong[0] == wrong[1] else "go from {} to {}"
    assert f"Over all rows, mistakes would {change.format(*wrong)}." in line


def test_a_strike_counts_the_other_rows_and_weighs_mistakes_by_the_cut_off(ordered, test):
    X, y = test
    given = ordered.explain(X).to_frame().rule_id
    # A strike recounts the later rules. The cut-off is put where it moves one of them most.
    old, new = (own.predict_proba(X)[given != 1, 1] for own in (ordered, ordered.steer(strike=1)))
    cut_off = float((old + new)[abs(old - new).argmax()] / 2)
    model = ordered.with_threshold(cut_off)
    predictions, before = predictions_of(model, X, y), model.predict(X)
    cost, others = y.map({"leaves": cut_off, "stays": 1 - cut_off}), 0
    rules = [
        {"id": n, "text": "", "used": (given == n).sum(), "weak": "weak", "fails": False}
        | {"quoted": False}
        for n in (1, 2, 3)
    ]
    for line in strike_lines(predictions, rules):
        after = model.steer(strike=line["id"]).predict(X)
        assert line["others_turned"] == (before != after)[given != line["id"]].sum()
        costs = [(cost * (own != y)).mean() for own in (before, after)]
        assert line["costs"] == pytest.approx(costs) and line["strike"] == (costs[1] < costs[0])
        others += line["others_turned"]
    assert others


def test_a_rare_outcome_opens_with_recall_and_every_rule_is_its_rate(show):
    (X, _, y), (new, _, actual) = claims(1500, 0), claims(600, 1)
    model = RuleClassifier(max_rules=8).fit(X, y).with_threshold(0.2)
    page, flagged = show(model, new, actual), model.predict(new)
    assert "right" not in page.inner_text(".cards").split("deserves")[0]
    assert f"{flagged.mean():.1%}" in page.inner_text("#flagged")
    assert f"{flagged[actual].mean():.1%}" in page.inner_text("#recall")
    precision = actual[flagged].mean()
    assert f"{precision:.1%}" in page.inner_text("#precision")
    assert f"lift of {precision / actual.mean():.1f}" in page.inner_text("#precision")
    rates = [f"{rate:.1%}" for rate in model.book_.count_True / model.book_.support]
    cells = page.locator("#book-table td[data-name='Rate of True in training']").all_inner_texts()
    assert [cell.split()[0] for cell in cells] == rates
    visit(page, "view=rules")
    go(page, page.locator("#sort-trained"))
    assert [cell.split()[0] for cell in column(page, 5)] == sorted(
        rates, key=lambda r: -float(r[:-1])
    )


@pytest.mark.slow
def test_search_back_and_every_width(show, model, test):
    page = show(model, *test)
    visit(page, "view=rules")
    page.get_by_label("Search").fill("Rule 12")
    assert column(page, 1) == ["12"]
    page.get_by_label("Search").fill("age < 35")
    spaced = column(page, 1)
    page.get_by_label("Search").fill("age<35")
    assert column(page, 1) == spaced != []
    visit(page, "view=rules")
    link = page.locator("#rule-table tbody a").nth(30)
    link.scroll_into_view_if_needed()
    place = page.evaluate("scrollY")
    go(page, link)
    go(page, page.go_back)
    assert page.evaluate("scrollY") == place > 0
    # A bias near 0 is written with many digits, which makes its table as wide as it gets.
    page.locator(".pair td.n").first.evaluate("cell => cell.textContent = '-0.0006117'")
    condition = "view=rules&outcome=leaves&condition=age < 35"
    for address in ("view=summary", condition, "view=clusters", "view=rows"):
        visit(page, address)
        for width in (320, 480, 740, 830, 930, 970, 1280):
            page.set_viewport_size({"width": width, "height": 700})
            assert page.evaluate("document.documentElement.scrollWidth") <= width, (address, width)
    visit(page, "view=rules")
    page.emulate_media(media="print")
    page.set_viewport_size({"width": 680, "height": 700})  # A4, less its margins.
    assert page.evaluate("document.documentElement.scrollWidth") <= 680
    page.emulate_media(media="screen")
    visit(page, condition)
    assert page.inner_text("#rules-heading") == "Rules: condition age < 35; predicting leaves"


def test_a_slice_of_the_models_errors_opens_its_rows(show, book):
    X, y = customers(1500, 2)
    is_spoilt = (X.age >= 70).to_numpy()
    y = y.mask(is_spoilt, pd.Series(book.predict(X)).map({"stays": "leaves", "leaves": "stays"}))
    page = show(book, X, y)
    assert page.inner_text("#slices tbody a >> nth=0") == "age >= 70"
    go(page, page.locator("#slices tbody a").first)
    assert page.inner_text("#rows-heading") == "Rows: slice age >= 70"
    assert (
        downloaded(page, "Download these rows").row.tolist() == np.flatnonzero(is_spoilt).tolist()
    )
    visit(page, "view=rows&page=2")
    page.evaluate("dispatchEvent(new Event('beforeprint'))")
    assert "Only 26 to 50 of these 1,500 are printed" in page.inner_text("#row-list")


def test_a_customer_is_found_by_id_and_by_the_files_line(browser, train, tmp_path):
    table = train[0].assign(churn=train[1], customer=[f"{n:05}" for n in range(1200)])
    data, folder = tmp_path / "d.csv", tmp_path / "m"
    data.write_text("Customers\n\n" + table.to_csv(index=False))
    lines = data.read_text().split("\n")
    run(
        "train",
        data,
        "--target",
        "churn",
        "--id",
        "customer",
        "--selector",
        "search",
        "--out",
        folder,
    )
    assert "customer" not in load(folder).feature_names_in_
    run("explain", folder, data, "--out", tmp_path / "o.jsonl")
    records = [*map(json.loads, (tmp_path / "o.jsonl").read_text().splitlines())]
    assert [record["customer"] for record in records] == table.customer.tolist()
    assert all(lines[record["line"] - 1].endswith(record["customer"]) for record in records)
    assert "Row 1 (churn " in run("explain", folder, data, "--keep", "churn", "--show", 2).out
    assert "Unknown column" in run("explain", folder, data, "--keep", "nobody", code=2).err

    run("report", folder, "--out", tmp_path / "r.html")
    page = browser.new_page(offline=True)
    page.goto((tmp_path / "r.html").as_uri() + "#view=rows")
    assert "the held-out rows of d.csv" in page.inner_text("#identity")
    assert f"fingerprint {load(folder).fingerprint_}" in page.inner_text("#identity")
    rows = downloaded(page, "Download these rows")
    assert all(lines[row.row - 1].endswith(f"{row.customer:05}") for row in rows.itertuples())
    page.get_by_label("Find by customer").fill(wanted := f"{rows.customer[100]:05}")
    (card,) = page.locator("article.card").all_inner_texts()
    assert card.startswith(f"Line {rows.row[100]}, customer {wanted}:")
    page.close()


def test_a_fingerprint_survives_saving_and_tells_models_apart(book, model, tmp_path):
    book.save(tmp_path / "m")
    assert load(tmp_path / "m").fingerprint_ == book.fingerprint_
    models = model, book, book.steer(strike=1), book.with_threshold(0.3)
    assert len({own.fingerprint_ for own in models}) == len(models)
