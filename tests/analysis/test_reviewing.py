"""The pages as a reviewer uses them: typing, the keyboard, finding rows, and the advice."""

import base64
import io
import re
import shutil

import numpy as np
import pytest

from jaxlogic import RuleClassifier, analysis
from jaxlogic.explain.book_tables import book_records
from tests.analysis.test_report import column, downloaded, go
from tests.analysis.test_signing import visit
from tests.tables import bills, customers, reviews


@pytest.fixture(scope="module")
def ordered(model):
    return model.condense(10, selector="list")


def test_typing_on_a_later_page_keeps_the_whole_text(show, model):
    X, y = customers(1500, 2)
    page = show(model, X, y)
    visit(page, "view=rules&page=2")
    page.get_by_label("Search").press_sequentially("age<35")
    assert page.get_by_label("Search").input_value() == "age<35"
    visit(page, "view=rows&mistakes=1&page=2")
    page.get_by_label("Find by").press_sequentially("1119")
    assert [card.split(":")[0] for card in page.locator("article.card").all_inner_texts()] == [
        "Row 1119"
    ]


def test_a_search_matches_numbers_whole_and_joins_conditions_in_any_case(show, model, test):
    page, rules = show(model, *test), model.rules(test[0]).rule
    visit(page, "view=rules")
    page.get_by_label("Search").fill("age < 3")
    assert rules.str.contains("age < 3").any() and page.inner_text("#found").startswith("0 of")
    rule = next(rule for rule in rules if " AND " in rule)
    page.get_by_label("Search").fill(rule.swapcase())
    assert rule in downloaded(page, "Download these rules").rule.tolist()


def test_back_returns_the_keyboard_to_the_rule_that_was_opened(show, model, test):
    page = show(model, *test)
    visit(page, "view=rules")
    following = column(page, 1)[21]
    page.locator("#rule-table tbody a").nth(20).focus()
    go(page, lambda: page.keyboard.press("Enter"))
    go(page, page.go_back)
    page.keyboard.press("Tab")
    assert page.evaluate("document.activeElement.textContent") == following


def test_large_errors_have_one_scale_and_large_amounts_fit_the_page(show, regressor, test):
    y = 100_000 * bills(test[0])
    page, errors = show(regressor, test[0], y), np.abs(regressor.predict(test[0]) - y)
    visit(page, "view=rows&mistakes=1")
    limit = float(re.search(r"exceeds ([\d,]+),", page.inner_text("#row-list"))[1].replace(",", ""))
    assert limit == pytest.approx(2 * np.sqrt(np.mean(errors**2)), rel=0.05)
    visit(page, "view=rows")
    assert downloaded(page, "Download these rows").large_error.tolist() == (errors > limit).tolist()
    visit(page, "view=rules")
    for width in (961, 1000, 1030, 1060, 1100):
        page.set_viewport_size({"width": width, "height": 700})
        assert page.evaluate("document.documentElement.scrollWidth") <= width


def test_a_row_is_found_whatever_is_open_or_said_to_be_absent(show, model, test):
    page, rules = show(model, *test), model.explain(test[0]).to_frame()
    visit(page, "view=rows")
    table = downloaded(page, "Download these rows")
    assert table.rule.tolist() == rules.rule.tolist()
    assert table.mistake.tolist() == (rules.prediction != test[1]).tolist()
    visit(page, "view=rows&rule=1")
    page.get_by_label("Find by").fill(str(other := table.row[table.rule_id != 1].iloc[0]))
    assert page.inner_text("article.card").startswith(f"Row {other}:")
    page.get_by_label("Find by").fill("99999")
    assert "a training row is absent" in page.inner_text("#absent")


def test_a_row_of_a_list_shows_its_later_true_rules(show, ordered, test):
    page, pool, book = show(ordered, *test), ordered._fitted.pool, ordered.book_
    truth, texts = pool.truth(test[0]), {}
    for rule in book_records(ordered._fitted):
        texts[rule.rule_id] = truth[:, [pool.places[atom] for atom in rule.atoms]].all(axis=1)
    holds = np.array([texts[rule_id] for rule_id in book.rule_id if rule_id])
    row = int(holds.sum(axis=0).argmax())
    visit(page, f"view=rows&find={row}")
    assert "the first true rule wins" in page.inner_text(".later summary")
    shown = [int(text.split()[1]) for text in page.locator(".later a").all_text_contents()]
    assert shown == book.rule_id[book.rule_id > 0][holds[:, row]].tolist()[1:] != []


def test_the_advice_gives_a_verdict_with_several_failing_rules_and_with_none(show, ordered):
    X, y = customers(3000, 2)
    given = ordered.explain(X).to_frame().rule_id
    spoilt = given[given > 0].value_counts().index[:3]
    page = show(
        ordered, X, y.mask(given.isin(spoilt), y.map({"stays": "leaves", "leaves": "stays"}))
    )
    lines = {
        int(text.split()[0]): text for text in page.locator("#strikes tbody tr").all_inner_texts()
    }
    for rule_id in spoilt:
        assert (
            "clearly wrong" in lines[rule_id]
            and f"its {(given == rule_id).sum():,} rows here had" in lines[rule_id]
        )
    for text in lines.values():
        assert ("Keep" in text) == bool(re.search("(worse|no better) without", text))
    struck = [str(rule_id) for rule_id, text in lines.items() if "Strike" in text.split()[:40]]
    assert re.findall(r"\d+", page.inner_text("#verdict")) == struck
    short = ordered.condense(3, selector="list")
    assert "Nothing needs striking" in show(short, X, y).inner_text("#verdict")


def test_the_effect_of_steering_names_the_ban_and_both_ways(show, model, test):
    steered = model.steer(ban="age")
    section = show(steered, *test).inner_text("#steering")
    before, after = model.predict(test[0]), steered.predict(test[0])
    assert "Banned: age" in section
    for old, new in (("stays", "leaves"), ("leaves", "stays")):
        assert f"{((before == old) & (after == new)).sum()} go from {old} to {new}" in section


def test_a_text_shows_the_words_that_its_rule_tolerates_and_its_lack_of_a_reason(show, reader):
    X, y = reviews(400, 0)
    rule = "at most 1 of BLAME in text"
    model = RuleClassifier(
        selector="search",
        text_columns="text",
        word_groups={"BLAME": ["rude", "refund"]},
        rule_set=[rule, "2+ of BLAME in text"],
    ).fit(X.assign(text=X.text.where(y == 1, "rude refund")), y)
    page = show(model, X[:1].assign(text="great, and not rude"))
    visit(page, "view=rows")
    assert 'here "rude"' in page.inner_text("article.card")
    assert page.locator("article.card mark.tolerated").all_inner_texts() == ["rude"]
    assert "Yellow" in page.inner_text("#mark-key") and "blue" in page.inner_text("#mark-key")
    page = show(reader, X[:1].assign(text="the menu", stars=None))
    visit(page, "view=rows")
    assert "No reason was found" in page.inner_text("article.card")
    assert "weak: no reason was found" in page.inner_text("article.card")


def test_the_page_of_monitoring_is_complete(browser, model, test):
    X = customers(1500, 2)[0]
    found = analysis.monitor(model, X := X.assign(age=(X.age + 25).mask(X.index % 4 == 0)))
    page = browser.new_page(offline=True)
    page.set_content(found.to_html())
    assert model.fingerprint_ in page.inner_text("#identity") and found.date in page.inner_text(
        "#identity"
    )
    assert page.locator("#checks td.rule").all_inner_texts().count("age") == 1
    alarm = next(alarm for alarm in found.alarms if alarm.name == "age")
    assert (
        len(alarm.rules) + alarm.other_rules >= model.rules(X).rule.str.contains(r"\bage\b").sum()
    )
    assert f"{alarm.other_rules} more test this column" in page.inner_text("main")
    now = {line["name"]: line["after"] for line in found.shares}
    assert now["predicted leaves"] == pytest.approx((model.predict(X) == "leaves").mean())
    assert now["no rule with a condition"] == pytest.approx(
        np.mean([not r.atoms for r in model.explain(X)])
    )
    assert f"{now['predicted leaves']:.1%}" in page.inner_text("#shares")
    page.close()


@pytest.mark.slow
def test_firefox_prints_the_whole_summary(model, test, tmp_path):
    if not (shutil.which("geckodriver") and shutil.which("firefox")):
        pytest.skip("Firefox and geckodriver are not both on the path.")
    from pypdf import PdfReader
    from selenium import webdriver
    from selenium.webdriver.common.print_page_options import PrintOptions

    book, options = model.condense(12), webdriver.FirefoxOptions()
    analysis.report(book, *test, path=tmp_path / "report.html")
    options.add_argument("-headless")
    service = webdriver.FirefoxService(shutil.which("geckodriver"))
    with webdriver.Firefox(options, service) as firefox:
        firefox.get((tmp_path / "report.html").as_uri())
        pages = PdfReader(io.BytesIO(base64.b64decode(firefox.print_page(PrintOptions())))).pages
    text = "".join("".join(page.extract_text().split()) for page in pages)
    conditions = [
        part for rule in (*book.book_.rule, *book.scorecard_.term) for part in rule.split(" AND ")
    ]
    assert [part for part in conditions if "".join(part.split()) not in text] == []
    assert book.fingerprint_ in text and "Signed" in text and len(pages) <= 8
