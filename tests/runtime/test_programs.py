"""Compiling: how often, in which thread, and for which device."""

import functools
import os
import subprocess
import sys
import threading
from collections import Counter

import jax
import jax.extend
import numpy as np
import pytest
from sklearn.model_selection import StratifiedKFold

from jaxlogic import RuleClassifier, runtime
from jaxlogic.training import pipeline


@pytest.mark.slow
def test_other_folds_of_a_small_table_compile_nothing(model, train, test, compiled):
    model.predict(test[0])
    compiled.clear()
    for fit, held in list(StratifiedKFold(6).split(*train))[:2]:
        RuleClassifier().fit(train[0].iloc[fit], train[1].iloc[fit]).predict(train[0].iloc[held])
    assert [name for name, _ in compiled if name != "jit(_run_chunk)"] == []
    assert len(compiled) <= 2  # Their batches are smaller than those of the whole table.


@pytest.mark.slow
def test_compiling_ahead_leaves_the_generator_nothing_to_compile(train, monkeypatch, compiled):
    def fingerprint(cores):
        monkeypatch.setattr(pipeline, "cores", lambda: cores)
        settings = {"generator.width": 24, "generator.teacher_epochs": 1}  # A shape of its own.
        return RuleClassifier(settings=settings).fit(*train).fingerprint_

    RuleClassifier(selector="search").fit(*train)
    compiled.clear()
    ahead = fingerprint(cores=2)
    assert [thread for name, thread in compiled if name == "jit(_run_chunk)"] == ["jaxlogic"]
    assert fingerprint(cores=1) == ahead


def test_xla_knows_the_options_for_a_gpu():
    assert jax.jit(lambda x: x + 1, compiler_options=runtime.GPU_OPTIONS)(np.int32(1)) == 2


@pytest.mark.skipif(sys.platform != "linux", reason="Only Linux limits a process's mappings.")
def test_programs_are_let_go_before_the_mappings_run_out(monkeypatch):
    # The suite keeps its own programs.
    monkeypatch.setattr(runtime, "_jitted", functools.cache(runtime._jitted.__wrapped__))
    monkeypatch.setattr(runtime, "_traces", Counter())
    monkeypatch.setattr(runtime, "_CROWDED", 0)
    used = []
    for size in range(1, runtime.FEWEST_TO_RELEASE + 4):
        assert runtime.run_compiled(np.sum, (), np.ones(size, np.float32)) == size
        used.append(len(jax.extend.backend.get_backend().live_executables()))
    assert used[-1] <= max(used) - runtime.FEWEST_TO_RELEASE + 8


def test_worker_threads_keep_the_callers_device(monkeypatch):
    monkeypatch.setattr(runtime, "cores", lambda: 2)
    seen, run = set(), runtime.run_compiled

    def spy(*arguments, **options):
        seen.add((threading.current_thread() is threading.main_thread(), runtime.default_device()))
        return run(*arguments, **options)

    monkeypatch.setattr(runtime, "run_compiled", spy)
    with jax.default_device(device := jax.devices()[1]):
        runtime.map_rows(lambda _, rows: rows + 1, (), np.arange(500, dtype=np.int32), 32)
    assert seen == {(True, device), (False, device)}


def test_importing_and_fitting_change_nothing_in_the_process_and_write_no_file(tmp_path):
    program = """
import copyreg, os, jax, jaxtyping, regex, flax.nnx, optax, pandas, sklearn.ensemble, sklearn.cluster
jaxtyping.Float
state = lambda: (dict(os.environ), dict(jax.config.values), dict(copyreg.dispatch_table))
before = state()
import jaxlogic, jaxlogic.analysis
jaxlogic.RuleClassifier(selector="list").fit([[0], [1]] * 10, [0, 1] * 10)
assert state() == before
"""
    environment = os.environ | {"HOME": str(tmp_path), "XDG_CACHE_HOME": str(tmp_path)}
    subprocess.run([sys.executable, "-c", program], cwd=tmp_path, env=environment, check=True)
    assert list(tmp_path.iterdir()) == []
