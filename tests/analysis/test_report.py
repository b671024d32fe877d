import shutil
from pathlib import Path

import pandas as pd
import pytest
from playwright.sync_api import sync_playwright

from jaxlogic import RuleClassifier
from jaxlogic.analysis import report, reporting
from tests.tables import bills, reviews

SCRIPT = "<script>window.ran=1</script><img src=x onerror=window.ran=1>$^$"


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        program = shutil.which("chromium") or playwright.chromium.executable_path
        if not Path(program).exists():
            pytest.skip("Chromium is not installed: run `playwright install chromium`")
        yield playwright.chromium.launch(
            executable_path=program, args=["--disable-background-networking"]
        )


@pytest.fixture
def show(browser, tmp_path):
    """Opens a report offline, and fails on any console message, error or request."""
    page, heard = browser.new_page(offline=True), []
    page.on("console", lambda message: heard.append(message.text))
    page.on("pageerror", heard.append)
    page.on(
        "request",
        lambda request: request.url[:5] in ("file:", "data:") or heard.append(request.url),
    )

    def show(*arguments, **options):
        report(*arguments, path=tmp_path / "report.html", **options)
        page.goto((tmp_path / "report.html").as_uri())
        return page

    yield show
    page.close()
    assert heard == []


def column(page, number):
    return page.locator(f"#rule-table tbody tr:visible td:nth-child({number})").all_inner_texts()


def test_search_and_sort_by_mouse_and_keyboard(show, model, test):
    page, rules = show(model, *test), model.rules(*test)
    assert f"{model.evaluate(*test)['backbone_roc_auc']:.3f}" in page.inner_text("#quality")
    assert page.evaluate("document.querySelector('#quality img').naturalWidth") > 0
    assert column(page, 3) == [*map(str, rules.used)]
    assert page.locator("#rule-table .weak").count() == (rules.weak != "").sum() > 0
    page.get_by_role("button", name="Support").click()
    assert column(page, 4) == [*map(str, sorted(rules.support, reverse=True))]
    page.keyboard.press("Enter")
    assert column(page, 4) == [*map(str, sorted(rules.support))]
    assert page.locator("th[aria-sort=ascending]").inner_text() == "Support"

    page.get_by_label("Search").focus()
    page.keyboard.type("OSLO leaves")
    matching = (rules.rule.str.contains("Oslo") & (rules.prediction == "leaves")).sum()
    assert 0 < len(column(page, 1)) == matching < len(rules)
    assert page.inner_text("#found") == f"{matching} of {len(rules)} shown"
    for key in ("Tab", "Tab", "Space"):
        page.keyboard.press(key)
    assert page.locator("th[aria-sort]").inner_text() == "Rule"


def test_a_steered_text_model_on_a_narrow_screen(show, reader):
    page = show(reader.steer(ban="stars", hide="tasty"), *reviews(200, 1))
    assert "Banned: stars" in page.inner_text("#steering") and "took over" in page.inner_text(
        "#steering"
    )
    assert "still read by the network: tasty" in page.inner_text("header")
    assert {"refund", "rude", "great"} & set(page.locator("#examples mark").all_inner_texts())
    assert "actually" in page.inner_text("#mistakes") and "Words" in page.inner_text("#clusters")
    page.set_viewport_size({"width": 360, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") <= 360


def test_users_text_stays_text(show):
    X = pd.DataFrame({SCRIPT: [SCRIPT, "b"] * 30, "text": [f"bad {SCRIPT}", "good"] * 30})
    y = pd.Series(["<b>no", SCRIPT] * 30, name=SCRIPT)
    model = (
        RuleClassifier(selector="search", text_columns="text").fit(X, y).steer(discourage=SCRIPT)
    )
    page = show(model, X, y.shift(1).bfill(), title=SCRIPT)
    assert page.evaluate("[window.ran, document.scripts.length, document.images.length]") == [
        None,
        1,
        1,
    ]
    assert page.title() == SCRIPT
    assert all(SCRIPT in page.inner_text(part) for part in ("#steering", "#rules", "#mistakes"))


def test_regression_without_targets_and_what_was_sampled(show, regressor, test, monkeypatch):
    assert "The largest errors" in show(regressor, test[0], bills(test[0])).inner_text("#mistakes")
    monkeypatch.setattr(reporting, "MOST_ROWS", 100)
    monkeypatch.setattr(reporting, "MOST_RULES", 3)
    page = show(regressor, test[0])
    assert "sample of 100 of the 300" in page.inner_text("header")
    assert "The 3 most used" in page.inner_text("#rules") and len(column(page, 1)) == 3
    assert page.locator("#quality").count() == 0
