import re

import pandas as pd
import pytest

from jaxlogic import RuleClassifier
from jaxlogic.analysis import pages as pages
from jaxlogic.analysis import report
from jaxlogic.analysis import reports as reporting
from jaxlogic.data.adult import TARGET, load_adult
from tests.tables import bills, reviews

SCRIPT = "<script>window.ran=1</script><img src=x onerror=window.ran=1>$^$"


def column(page, number):
    return page.locator(f"#rule-table tbody td:nth-child({number})").all_inner_texts()


def go(page, target):
    """Follows a link, and waits until the page has answered."""
    page.evaluate("window.moved = new Promise(done => addEventListener('hashchange', done)); 0")
    target() if callable(target) else target.click()
    page.evaluate("window.moved.then(() => 0)")


def figures(text):
    return [int(number.replace(",", "")) for number in re.findall(r"\d[\d,]*", text)]


def downloaded(page, name):
    with page.expect_download() as download:
        page.get_by_role("button", name=name).click()
    return pd.read_csv(download.value.path(), encoding="utf-8-sig", keep_default_na=False)


@pytest.fixture(scope="module")
def census():
    """A model that gives hundreds of rules, and its test rows."""
    train, test = (load_adult()[split] for split in ("train", "test"))
    train, test = train[:4000], test[:1500]
    model = RuleClassifier(selector="search").fit(train.drop(columns=TARGET), train[TARGET])
    return model, test.drop(columns=TARGET), test[TARGET]


def test_the_first_screen_says_what_is_predicted_and_how_well(show, model, test):
    page, metrics = show(model, *test), model.evaluate(*test)
    summary = page.inner_text("#summary")
    assert "predicts churn: leaves or stays" in summary and "backbone" not in summary
    assert f"{metrics['accuracy']:.1%} right" in summary
    assert f"{metrics['backbone_roc_auc']:.3f}" in page.inner_text("#quality")
    assert page.evaluate("document.querySelector('#quality img').naturalWidth") > 0


@pytest.mark.slow
def test_every_rule_is_found_by_its_exact_condition(show, census):
    page, rules = show(*census), census[0].rules(*census[1:])
    go(page, page.get_by_role("link", name="Rules ("))
    assert figures(page.inner_text("#found"))[:3] == [len(rules), len(rules), len(census[1])]
    assert len(rules) > 300
    atoms = rules.rule.str.split(" AND ")
    for condition in {atom for rule in atoms for atom in rule if atom.startswith("sex")}:
        page.get_by_label("Search").fill(condition)
        expected = rules[atoms.map(lambda rule, wanted=condition: wanted in rule)]
        assert set(downloaded(page, "Download these rules").rule) == set(expected.rule)
    page.get_by_label("Search").fill("")
    page.select_option("[name=column]", "age")
    page.select_option("[name=outcome]", ">50K")
    found = downloaded(page, "Download these rules")
    assert len(found) and set(found.prediction) == {">50K"}
    assert found.rule.str.contains(r"\bage\b").all()


def test_doubtful_rules_come_by_the_rows_at_stake(show, model, test):
    X, y = test
    # The young now stay, so the rules that say otherwise fail.
    y = y.mask(X.age < 35, "stays")
    page, rules = show(model, X, y), model.rules(X, y)
    go(page, page.locator("#look a[href*=drifted]"))
    assert set(column(page, 3)) == {"leaves"}
    used = [*map(int, column(page, 4))]
    assert used == sorted(used, reverse=True)
    page.select_option("[name=flag]", "weak")
    assert figures(page.inner_text("#found"))[0] == (rules.weak != "").sum() > 0


def test_a_cluster_opens_its_rules_and_those_their_rows(show, model, test):
    page, wrong = show(model, *test), (model.predict(test[0]) != test[1]).sum()
    go(page, page.get_by_role("link", name="Clusters"))
    assert figures(page.inner_text("#cluster-table tfoot"))[1:] == [len(test[0]), wrong]
    cells = page.locator("#cluster-table tbody tr").first.locator("td.n").all_inner_texts()
    rules, rows, mistakes = (figures(cell)[0] for cell in cells)
    go(page, page.locator("#cluster-table a").first)
    found = figures(page.inner_text("#found"))
    assert [found[0], *found[2:]] == [rules, rows, mistakes]
    given, missed = int(column(page, 4)[0]), int(column(page, 7)[0])
    go(page, page.locator("#rule-table tbody a").first)
    table = downloaded(page, "Download these rows")
    assert len(table) == given and (table.prediction != table["actual churn"]).sum() == missed
    assert table.age.tolist() == test[0].age[table.row].tolist()
    go(page, page.locator("#tab-1"))
    assert page.locator("article.card").count() == missed


def test_the_state_follows_the_address_and_the_keyboard(show, model, test):
    page = show(model, *test)
    for key in ("Tab", "Tab"):
        page.keyboard.press(key)
    go(page, lambda: page.keyboard.press("Enter"))
    everything = page.inner_text("#found")
    page.keyboard.press("Tab")
    page.keyboard.type("OSLO leaves")
    assert all("Oslo" in rule for rule in column(page, 2)) and set(column(page, 3)) == {"leaves"}
    page.focus("#sort-trained")
    go(page, lambda: page.keyboard.press("Enter"))
    records = [float(cell.strip("<>").split("%")[0]) for cell in column(page, 5)]
    assert records == sorted(records) and len(set(records)) > 1
    assert page.inner_text("#rules-heading") == "Rules: search \u201cOSLO leaves\u201d"
    shown = column(page, 2)
    page.reload()
    assert column(page, 2) == shown and page.get_by_label("Search").input_value() == "OSLO leaves"
    for _ in range(2):
        go(page, page.go_back)
    assert page.inner_text("#found") == everything
    assert page.get_by_label("Search").input_value() == ""


def test_a_book_is_printed_whole_with_what_is_in_force(show, train, test):
    model = RuleClassifier(max_rules=12, monotone={"age": 1}, special_values={"spend": [-9]})
    model = model.fit(*train).steer(ban="city").with_threshold(0.3)
    page = show(model, *test)
    page.emulate_media(media="print")
    page.set_viewport_size({"width": 700, "height": 1000})
    assert page.evaluate("document.documentElement.scrollWidth") <= 700
    assert not page.is_visible("#rules") and page.is_visible(".signature")
    ids = page.locator("#book-table tbody td:first-child").all_inner_texts()
    assert [*map(int, ids)] == model.book_.rule_id.tolist()
    force = page.inner_text("#force")
    assert all(part in force for part in ("age", "-9", "spend", "city", "30.0%"))
    assert page.pdf().count(b"/Type /Page\n") in range(1, 6)
    assert f"fingerprint {model.fingerprint_}" in page.inner_text("#identity")
    assert model.fingerprint_ in page.inner_text(".signature")
    go(page, lambda: page.evaluate("location.hash = 'view=rules'"))
    assert page.is_visible("#rule-table") and not page.is_visible("#summary")


def test_a_steered_text_model_on_a_narrow_screen(show, reader):
    (X, y), steered = (
        reviews(200, 1),
        reader.steer(ban="stars", hide="tasty", data=reviews(800, 0)[0]),
    )
    X.loc[0, "text"] = "the menu " * 500 + "was great"
    page = show(steered, X, y)
    changed = (steered.explain(X).to_frame().rule != reader.explain(X).to_frame().rule).sum()
    assert f"{changed} rows get another rule" in page.inner_text("#steering")
    assert "still read by the network: tasty" in page.inner_text("#summary")
    page.set_viewport_size({"width": 360, "height": 700})
    for view in ("summary", "rules", "clusters", "rows"):
        go(page, lambda view=view: page.evaluate(f"location.hash = 'view={view}'"))
        assert page.evaluate("document.documentElement.scrollWidth") <= 360, view
    assert X.text[0] in page.locator("article.card").first.inner_text()
    marks = page.locator("#rows mark:text-is('refund')")
    assert "refund" in marks.first.get_attribute("title").lower()
    assert re.fullmatch(r"#\d, for 0", marks.first.evaluate("mark => mark.nextSibling.textContent"))
    assert marks.first.evaluate("mark => getComputedStyle(mark).printColorAdjust") == "exact"
    assert page.is_visible("#mark-key") and "a search finds" in page.text_content(".lead")


def test_users_text_stays_text(show):
    X = pd.DataFrame({SCRIPT: [SCRIPT, "=1+1"] * 30, "text": [f"bad {SCRIPT}", "good"] * 30})
    y = pd.Series(["=cmd", SCRIPT] * 30, name=SCRIPT)
    model = RuleClassifier(selector="search", text_columns="text").fit(X, y)
    page = show(model.steer(discourage=SCRIPT), X, y.shift(1).bfill(), title=SCRIPT)
    assert page.title() == SCRIPT and SCRIPT in page.inner_text("#force")
    for view in ("rules", "clusters", "rows"):
        go(page, lambda view=view: page.evaluate(f"location.hash = 'view={view}'"))
        assert SCRIPT in page.inner_text(f"#{view}")
    found = page.evaluate("[window.ran, document.scripts.length, document.images.length]")
    assert found == [None, 3, 1]
    table = downloaded(page, "Download these rows")
    assert set(table[SCRIPT]) == {SCRIPT, "'=1+1"} and set(table.prediction) == {SCRIPT, "'=cmd"}


def test_regression_without_targets_and_what_was_sampled(show, regressor, test, monkeypatch):
    error = regressor.evaluate(test[0], bills(test[0]))["rmse"]
    page = show(regressor, test[0], bills(test[0]))
    assert f"±{error:.3f}" in page.inner_text(".cards")
    assert "too close to call" not in page.inner_text("#summary")
    go(page, page.get_by_role("link", name="Rows", exact=True))
    actual = page.locator("article.card b").nth(2).inner_text()
    assert actual.count(",") == (bills(test[0])[0] >= 1000)
    assert float(actual.replace(",", "")) == pytest.approx(bills(test[0])[0])
    for amount in (1234.56, -772_251.3, 123_456_700.0):
        assert pages.number(amount) == page.evaluate("figure", amount) == f"{amount:,.0f}"
    monkeypatch.setattr(reporting, "MOST_ROWS", 100)
    page = show(regressor, test[0])
    assert "sample of 100 of the 300" in page.inner_text("#summary")
    assert page.locator("#quality").count() == 0


def test_a_report_can_leave_its_rows_out(model, test):
    X = test[0].assign(city=test[0].city.replace("Oslo", "Secret Town"))
    assert "Secret Town" in report(model, X) and "Secret Town" not in report(model, X, rows=False)
