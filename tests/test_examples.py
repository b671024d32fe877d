"""The scripts in examples/, and the manual's own code."""

import io
import os
import re
import shlex
import subprocess
import sys
import zipfile
from ctypes.util import find_library
from pathlib import Path

import pytest

from jaxlogic import analysis, atoms, functional, load, nn, training
from jaxlogic.data.adult import TARGET, load_adult
from tests.checkpoints import write_checkpoint
from tests.command_line import jaxlogic
from tests.recount import check_promises
from tests.tables import reviews

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
NOTES = [
    ROOT / "CHANGELOG.md",
    *sorted(ROOT.glob("jaxlogic/*/*.md")),
    *sorted(ROOT.glob("benchmarks/**/*.md")),
]
QUICK_PAGES = {"export.md", "monitoring.md"}
RELEASE = "1629444"
# The changelog's upgrade steps, as far as that release's manual needs them.
UPGRADES = {
    'export_function(model, "model.jax")': 'export_function(model, "model.jax", with_rows=True)'
}
# What a reader of each page must see. The patterns leave room for another machine's rounding.
PRINTED = {
    "README.md": [
        r"(?s)\nIF   .*\nTHEN <=50K: .* training rows that match",
        r"\['NOT winged', 'striped'\] \[ +0 +\d+\]",
        r"IF   (worst|mean) .*\nTHEN 0: ",
    ],
    "audit.md": ["Outcomes by group", "relationship", "every figure matches", r"\nRival "],
    "books.md": [
        "The 20 rules of the book",
        "every figure matches",
        "Reason 1",
        "list, read from the top",
        "These moved most",
    ],
    "deep-models.md": [r"IF   striped AND NOT winged.*\nTHEN zebra"],
    "export.md": [],
    "extending.md": [
        r"age < 25 +53 +53",
        r"IF   debt exceeds income\nTHEN True: 100.0% of the 299",
    ],
    "monitoring.md": [
        r"600 rows: \d alarms?.*\n- debt \(column",
        "Its median was 50 in training, and is 65 now",
    ],
    "rows.md": [
        r"THEN a rate of 0\.\d+: \d+ events in an exposure",
        r"\n4[12]\d\.\d+ 420\n",
        "every figure matches",
    ],
    "referral.md": [r"cut_off +rows +precision +rows_needed", r"\n0\.[6-9]\d+\n"],
    "scripts.md": [r"training rows that match", r"\[0\.\d+ +0\.\d+ *\] \d+"],
    "text.md": [r'text contains "refund"\nTHEN sad', "'start': 21, 'end': 27"],
    "tour.md": [r"The ROC AUC is 0\.92", "The 25 rules of the book", r"\n0\.92\d+\n", r"\nRival "],
    "tour-jax.md": [
        r"support 1\d\d\.0 shares \[0\. 1\.\]",
        r"\(4, 5\) \[.*'striped'",
        r"\['NOT winged', 'striped'\] \[ +0 +\d+\] (1\.0|0\.99)",
    ],
    "your-model.md": [r"'fidelity': (1\.0|0\.99)", r"rule +rows +mean +others_mean\n0 "],
}
RUNNABLE = re.compile(r"(?ms)^```(python|console)\n(.*?)^```")


def run_example(name, *words, folder):
    """Runs a script on two devices, and returns what it prints."""
    command = [sys.executable, ROOT / "examples" / f"{name}.py", *map(str, words)]
    environment = os.environ | {"JAX_NUM_CPU_DEVICES": "2"}
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.slow
def test_the_images_example_explains_a_trained_cnn_and_draws_its_rules(tmp_path):
    printed = run_example("images", "digits.png", folder=tmp_path)
    assert "ink in the" in printed and "= True" not in printed
    assert float(re.search(r"Accuracy (\d\.\d+)", printed)[1]) > 0.9
    assert (tmp_path / "digits.png").stat().st_size > 10_000


@pytest.mark.slow
def test_the_adult_loop_reaches_its_figure(tmp_path):
    printed = run_example("adult_loop", "model", folder=tmp_path)
    assert float(re.search(r"ROC AUC (\d\.\d+)", printed)[1]) >= 0.92
    assert (
        "training rows that match" in printed and load(tmp_path / "model").selector == "generator"
    )


@pytest.mark.slow
def test_the_own_method_example_changes_the_rules_with_public_names_alone(tmp_path):
    printed = run_example("own_method", "model", folder=tmp_path)
    lines = re.findall(
        r"(imitation|further loss), seed \d: accuracy (\S+), age cited for (\S+)%", printed
    )
    cited = {name: [float(line[2]) for line in lines if line[0] == name] for name, _, _ in lines}
    assert len(lines) == 6 and min(float(line[1]) for line in lines) > 0.82
    assert len(set(cited["imitation"])) > 1, "the seeds differ"
    assert max(cited["further loss"]) < min(cited["imitation"]) / 2
    assert "training rows that match" in printed
    imported = re.findall(r"from (jaxlogic\S*)", (ROOT / "examples/own_method.py").read_text())
    assert set(imported) <= {"jaxlogic", "jaxlogic.atoms", "jaxlogic.data.adult"}


@pytest.mark.slow
def test_the_selor_example_trains_bert_and_its_rules_together(tmp_path):
    X, y = reviews(800, 0)
    X.assign(label=y).to_csv(tmp_path / "reviews.csv")
    encoder = write_checkpoint(tmp_path / "bert", "bert")
    words = "reviews.csv", "--encoder", encoder, "--rate", 0.01, "--steps", 300
    printed = run_example("selor", *words, folder=tmp_path)
    assert float(re.search(r"Accuracy (\S+)", printed)[1]) > 0.85
    assert re.search(r'IF   text contains "\w+"', printed)


def run_page(page):
    names = {}
    if "import LGBM" in page.read_text() and sys.platform == "linux" and not find_library("gomp"):
        pytest.skip("LightGBM needs the system's OpenMP library: run `apt-get install libgomp1`")
    for kind, code in RUNNABLE.findall(page.read_text()):
        if kind == "python":
            exec(code, names)
        for command in re.findall(r"(?m)^\$ jaxlogic (.*)", code):
            print(jaxlogic(*shlex.split(command, comments=True)).out)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("manual")


@pytest.mark.parametrize(
    "page",
    [
        pytest.param(page, id=page.name, marks=[pytest.mark.slow] * (page.name not in QUICK_PAGES))
        for page in PAGES
        if RUNNABLE.search(page.read_text())
    ],
)
def test_the_manuals_examples_print_what_they_should(page, folder, monkeypatch, capsys):
    """In the README's order and in one folder, as a reader would run them."""
    monkeypatch.chdir(folder)
    run_page(page)
    printed = capsys.readouterr().out
    assert [wanted for wanted in PRINTED[page.name] if not re.search(wanted, printed)] == []


@pytest.mark.slow
def test_the_last_releases_manual_still_runs(tmp_path, monkeypatch):
    command = ["git", "archive", "--format=zip", RELEASE, "README.md", "docs"]
    if (archive := subprocess.run(command, cwd=ROOT, capture_output=True)).returncode:
        pytest.skip("This checkout lacks the history of the last release.")
    zipfile.ZipFile(io.BytesIO(archive.stdout)).extractall(tmp_path / "release")
    monkeypatch.chdir(tmp_path)
    pages = sorted(tmp_path.glob("release/**/*.md"))
    assert len(pages) > 20
    for page in pages:
        for old, new in UPGRADES.items():
            page.write_text(page.read_text().replace(old, new))
        run_page(page)


@pytest.mark.slow
def test_promises_hold_on_every_adult_test_row(folder):
    """Here, to share the model that the manual trains."""
    if not (folder / "runs/adult").exists():
        jaxlogic("train", "--out", folder / "runs/adult")
    model, (X, X_test) = load(folder / "runs/adult"), map(load_adult().get, ("train", "test"))
    assert (len(X), len(X_test)) == (39_073, 4_885)
    y, y_test = X.pop(TARGET), X_test.pop(TARGET)
    check_promises(model, X, y, X_test)
    figures = model.evaluate(X_test, y_test)
    assert figures["roc_auc"] > 0.92 and figures["sufficiency"] > 0.81


@pytest.mark.parametrize("page", [*PAGES, *NOTES], ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_somewhere(page):
    prose = RUNNABLE.sub("", page.read_text())
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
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
    names = [
        name
        for part in (package, analysis, atoms, functional, nn, training)
        for name in part.__all__
    ]
    for model in (package.RuleClassifier, package.RuleRegressor):
        own = [kind for kind in model.__mro__ if kind.__module__.startswith("jaxlogic")]
        names += [
            name
            for kind in own
            for name in vars(kind)
            if name[0] != "_" and "request" not in name and name not in model().get_params()
        ]
    assert [name for name in names if not re.search(rf"`{name}\b", page)] == []
