"""Programs that are kept between processes. A new `Program` of a function stands for a new process."""

import dataclasses
import os
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import jax
import numpy as np
import pytest

from jaxlogic import RuleClassifier
from jaxlogic.deviances import Deviance
from jaxlogic.runtime import program_keys, program_store
from jaxlogic.runtime.programs import Program
from tests.tables import claims

VALUES = np.arange(1, 6, dtype=np.float32)


@pytest.fixture
def store(tmp_path, monkeypatch):
    monkeypatch.setenv("JAXLOGIC_PROGRAMS", str(tmp_path / "store"))
    # A flag of this test's own, which no CPU reads, keeps JAX's cache from knowing its programs.
    monkeypatch.setenv("LIBTPU_INIT_ARGS", f"--test={tmp_path}")
    return tmp_path / "store"


def run(deviance=None, values=VALUES):
    """The result of a new program, and whether it had to be traced."""
    program, traced = Program(Deviance.impurity, static=1), []
    lower = program.lower
    program.lower = lambda *arguments: traced.append(True) or lower(*arguments)
    return np.asarray(program(deviance or Deviance(), values)).tolist(), bool(traced)


def test_a_program_is_traced_once_and_kept_privately(store):
    assert [run(), run()] == [((-(VALUES**2)).tolist(), traced) for traced in (True, False)]
    assert store.stat().st_mode & 0o777 == 0o700 and len([*store.iterdir()]) == 1


def test_whatever_a_program_depends_on_gives_another(store, monkeypatch):
    run()
    assert run(Deviance("gamma")) == (pytest.approx(2 * np.log(VALUES)), True)
    assert run(values=VALUES[:3])[1] and run(values=VALUES.astype(np.int32))[1]
    with jax.default_matmul_precision("highest"):
        assert run()[1]
    with jax.default_device(jax.devices()[1]):
        assert run()[1]
        found = Program(Deviance.impurity, static=1)(Deviance(), VALUES)
        assert found.devices() == {jax.devices()[1]}
    machine = program_keys._machine(jax.devices()[0])
    assert program_keys._SOURCE in machine and jax.__version__ in str(machine)
    monkeypatch.setattr(program_keys, "_machine", lambda device: ["another CPU"])
    assert run()[1]


def test_a_program_with_the_users_code_is_never_stored(store):
    @dataclasses.dataclass(frozen=True)
    class Own(Deviance):
        pass

    assert run(Own())[1] and run(Own())[1] and not [*store.iterdir()]


@pytest.mark.parametrize("damage", [lambda b: b[:-9], lambda b: b"", lambda b: b[:99] + b[100:]])
def test_a_damaged_program_is_compiled_again(store, damage):
    expected = run()
    (path,) = store.iterdir()
    path.write_bytes(damage(path.read_bytes()))
    assert run() == expected


def test_a_program_from_jaxs_own_cache_is_not_stored(store):
    expected = run()
    next(store.iterdir()).unlink()
    assert [run(), run()] == [expected, expected] and not [*store.iterdir()]


def test_the_programs_that_were_used_longest_ago_make_room(store, monkeypatch):
    run(), run(values=VALUES[:4])
    size = next(store.iterdir()).stat().st_size
    (notes := store / "notes.program").write_bytes(bytes(9 * size))
    for path in store.iterdir():
        os.utime(path, (0, 0))
    run()
    monkeypatch.setattr(program_store, "MOST_BYTES", 2.5 * size)
    run(values=VALUES[:3])
    assert [run(values=VALUES[:size])[1] for size in (3, 5, 4)] == [False, False, True]
    assert notes.exists()


def test_a_store_that_is_off_shared_or_impossible_is_not_used(store, monkeypatch):
    run()
    store.chmod(0o777)
    assert run()[1]
    store.chmod(0o700)
    for name in ("off", os.devnull + "/store"):
        monkeypatch.setenv("JAXLOGIC_PROGRAMS", name)
        assert run()[1] and not os.path.exists(name)


def test_many_can_fill_the_store_at_once(store):
    with ThreadPoolExecutor(6) as pool:
        results = [result for result, _ in pool.map(lambda _: run(), range(12))]
    assert results == 12 * [run()[0]] and len([*store.iterdir()]) == 1


def test_a_new_process_fits_another_small_table_without_tracing(model, test, tmp_path):
    X, _, y = claims(1100, 0)
    (tmp_path / "rows").write_bytes(pickle.dumps((X, y)))
    code = """if True:
        import pickle, sys, jax, jaxlogic
        from jaxlogic.runtime.programs import Program
        before, Program.lower = dict(jax.config.values), None
        X, y = pickle.load(open(sys.argv[1], "rb"))
        print(jaxlogic.RuleClassifier().fit(X, y).predict_proba(X).sum(axis=0)[1])
        assert jax.config.values == before
    """
    model.predict(test[0])
    printed = subprocess.check_output([sys.executable, "-c", code, tmp_path / "rows"], text=True)
    assert float(printed) == RuleClassifier().fit(X, y).predict_proba(X).sum(axis=0)[1]


def test_a_stored_programs_results_have_ordinary_types_and_can_be_trained_on(store):
    fresh, stored = (Program(Deviance.impurity, static=1)(Deviance(), VALUES) for _ in range(2))
    assert jax.typeof(stored) == jax.typeof(fresh)
    gradient = jax.jit(jax.grad(lambda weights: weights @ VALUES))(stored)
    np.testing.assert_array_equal(gradient, VALUES)
