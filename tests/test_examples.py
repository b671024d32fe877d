"""The scripts in examples/, and the manual's own code."""

import re
import runpy
import shlex
from pathlib import Path

import pytest

from jaxlogic import analysis, functional, load
from jaxlogic.data.adult import TARGET, load_adult
from tests.cli import jaxlogic
from tests.recount import check_promises

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
RUNNABLE = re.compile(r"(?ms)^```(python|console)\n(.*?)^```")


@pytest.mark.parametrize(
    ("name", "rule", "least"),
    [("digits", "ink in the", 0.75), ("functional", "IF x2 >= 0 AND x5 < 0 THEN", 0.99)],
)
def test_example_scripts(name, rule, least, capsys):
    runpy.run_path(f"{ROOT}/examples/{name}.py", run_name="__main__")
    printed = capsys.readouterr().out
    assert rule in printed
    assert float(re.search(r"Accuracy (\d\.\d+)", printed)[1]) > least


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("manual")


@pytest.mark.parametrize(
    "page", [p for p in PAGES if RUNNABLE.search(p.read_text())], ids=lambda p: p.name
)
def test_the_manuals_examples_run(page, folder, monkeypatch):
    """In the README's order and in one folder, as a reader would run them."""
    monkeypatch.chdir(folder)
    names = {}
    for kind, code in RUNNABLE.findall(page.read_text()):
        if kind == "python":
            exec(code, names)
        for command in re.findall(r"(?m)^\$ jaxlogic (.*)", code):
            jaxlogic(*shlex.split(command, comments=True))


def test_promises_hold_on_every_adult_test_row(folder):
    """Here, to share the model that the manual trains."""
    if not (folder / "runs/adult").exists():
        jaxlogic("train", "--out", folder / "runs/adult")
    model, (X, X_test) = load(folder / "runs/adult"), map(load_adult().get, ("train", "test"))
    assert (len(X), len(X_test)) == (39_073, 4_885)
    y, y_test = X.pop(TARGET), X_test.pop(TARGET)
    check_promises(model, X, y, X_test)
    figures = model.evaluate(X_test, y_test)
    assert figures["roc_auc"] > 0.92 and figures["sufficiency"] > 0.84


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", target.read_text().lower())
            assert anchor in [
                re.sub(r"[^\w -]", "", heading).replace(" ", "-") for heading in headings
            ]


def test_the_reference_has_every_public_name():
    import jaxlogic as package

    page = (ROOT / "docs/api.md").read_text()
    names = [*package.__all__, *analysis.__all__, *functional.__all__]
    for model in (package.RuleClassifier, package.RuleRegressor):
        own = [kind for kind in model.__mro__ if kind.__module__.startswith("jaxlogic")]
        names += [
            name for kind in own for name in vars(kind) if name[0] != "_" and "request" not in name
        ]
    assert [name for name in names if not re.search(rf"`{name}\b", page)] == []
