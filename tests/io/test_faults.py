"""What a real machine does to a model: permissions, litter, a full disk and forked workers."""

import shutil
import stat
import subprocess
import sys

import pytest

from jaxlogic import load
from jaxlogic.files.atomic import replacing_file
from tests.io.test_format import FIXTURES, assert_kept, stored

TABLE = FIXTURES / "format1" / "table"


def python(program, *arguments):
    command = [sys.executable, "-c", program, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=120, check=False)


def modes(*paths):
    return {stat.S_IMODE(path.stat().st_mode) for path in paths}


def test_what_was_private_stays_private(tmp_path):
    folder, file, model = tmp_path / "model", tmp_path / "out.csv", load(TABLE)
    model.save(folder)
    file.touch()
    for path in (file, folder, *folder.rglob("*")):
        path.chmod(0o700 if path.is_dir() else 0o600)
    model.save(folder)
    with replacing_file(file) as draft:
        assert modes(draft) == {0o600}
        draft.write_text("new")
    assert modes(file, folder, *folder.rglob("*")) == {0o600, 0o700}


def test_litter_does_no_harm(tmp_path):
    folder, (X, expected) = shutil.copytree(TABLE, tmp_path / "model"), stored("table")
    for path in list(folder.rglob("*")):
        for name in (f"._{path.name}", f"{path.name}:Zone.Identifier", ".DS_Store", "Thumbs.db"):
            path.with_name(name).write_bytes(b"\0\5\26\7")
    model = load(folder)
    assert_kept(model.explain(X).to_records(), expected["records"])
    model.save(folder)
    assert not list(folder.rglob("._*"))


@pytest.mark.slow
def test_a_full_disk_is_one_message_and_loses_nothing(tmp_path):
    folder = shutil.copytree(TABLE, tmp_path / "model")
    program = """
import resource, signal, sys, jaxlogic
from jaxlogic.cli import guarded
model = jaxlogic.load(sys.argv[1])
signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
resource.setrlimit(resource.RLIMIT_FSIZE, (2000, 2000))
guarded(lambda: model.save(sys.argv[1]))
"""
    result = python(program, folder)
    assert result.returncode == 2 and "Free some space" in " ".join(result.stderr.split())
    assert len(result.stderr) < 600, result.stderr
    assert load(folder).classes_.tolist() == load(TABLE).classes_.tolist()
    assert [path.name for path in tmp_path.iterdir()] == ["model"]


@pytest.mark.slow
@pytest.mark.parametrize("preload", [True, False])
def test_a_forked_worker_answers_or_names_the_cure(preload):
    program = """
import json, multiprocessing, sys, pandas, jaxlogic
from jaxlogic import RuleClassifier
rows = pandas.DataFrame(json.load(open(sys.argv[1] + ".json"))["rows"])
model = jaxlogic.load(sys.argv[1]) if sys.argv[2] == "True" else None
def work():
    print(len((model or jaxlogic.load(sys.argv[1])).predict(rows)) == len(rows))
worker = multiprocessing.get_context("fork").Process(target=work, daemon=True)
worker.start()
worker.join(90)
"""
    result = python(program, TABLE, preload)
    assert ("get_context('spawn')" in result.stderr, result.stdout) == (
        preload,
        "" if preload else "True\n",
    )
