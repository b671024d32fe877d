import subprocess
import sys
import threading
import weakref

import jax
import jax.extend
import numpy as np
import pytest
from sklearn.model_selection import StratifiedKFold

from jaxlogic import RuleClassifier
from jaxlogic.runtime import forks, programs
from jaxlogic.training import precompile
from tests.tables import reviews


def test_later_folds_compile_nothing(train, monkeypatch):
    monkeypatch.setenv("JAXLOGIC_PROGRAMS", "off")
    compiled, counts = [], []

    def listen(event, duration, **more):
        compiled.append(event.endswith("jaxpr_to_mlir_module_duration"))

    jax.monitoring.register_event_duration_secs_listener(listen)
    try:
        for fit, held in StratifiedKFold(3).split(*train):
            model = RuleClassifier(settings={"generator.width": 40}).fit(
                train[0].iloc[fit], train[1].iloc[fit]
            )
            model.predict(train[0].iloc[held])
            counts.append(sum(compiled))
    finally:
        jax.monitoring.unregister_event_duration_listener(listen)
    assert 0 < counts[0] == counts[-1]


@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_compiling_ahead_changes_no_result(train, test, monkeypatch):
    monkeypatch.setenv("JAXLOGIC_PROGRAMS", "off")
    compiled = []

    def listen(event, duration, **more):
        if event.endswith("jaxpr_to_mlir_module_duration"):
            compiled.append((more["fun_name"], threading.current_thread().name))

    def records(cores):
        monkeypatch.setattr(precompile, "cores", lambda: cores)
        model = RuleClassifier(settings={"generator.width": 24}).fit(*train)  # A shape of its own.
        return model.explain(test[0]).to_records()

    jax.monitoring.register_event_duration_secs_listener(listen)
    try:
        ahead = records(cores=2)
    finally:
        jax.monitoring.unregister_event_duration_listener(listen)
    in_thread = {name for name, thread in compiled if thread.startswith("jaxlogic-compile")}
    assert in_thread >= {"jit(_run_epoch)", "jit(_run_steps)"}
    assert records(cores=1) == ahead


def test_the_programs_of_a_text_model_are_compiled_ahead_with_its_word_groups(monkeypatch):
    drafts = []
    monkeypatch.setattr(precompile, "cores", lambda: 2)
    monkeypatch.setattr(precompile, "_compilations", lambda _, draft: drafts.append(draft) or ())
    model = RuleClassifier(selector="search", text_columns="text").fit(*reviews(800, 0))
    assert any(atom.words for atom in model.atoms_)
    assert [draft.pool.atoms for draft in drafts] == [model._predictor.fitted.pool.atoms]


def test_a_failure_to_compile_ahead_is_told_and_costs_no_fit(train, monkeypatch):
    monkeypatch.setattr(precompile, "cores", lambda: 2)
    monkeypatch.setattr(precompile, "stand_in", lambda draft: 1 / 0)
    with pytest.warns(RuntimeWarning, match="Compiling ahead failed.*ZeroDivisionError"):
        assert RuleClassifier(selector="search").fit(*train).score(*train) > 0.7


def test_xla_knows_the_options_for_a_gpu():
    assert jax.jit(lambda x: x + 1, compiler_options=programs.GPU_OPTIONS)(np.int32(1)) == 2


@pytest.mark.skipif(sys.platform != "linux", reason="Only Linux limits a process's mappings.")
def test_programs_are_let_go_before_the_mappings_run_out(monkeypatch):
    monkeypatch.setattr(programs.Program, "_all", weakref.WeakSet())  # The suite keeps its own.
    monkeypatch.setattr(programs.Program, "_loads", 0)
    program, used = programs.Program(lambda x: x.sum() + 1), []
    monkeypatch.setattr(programs, "_CROWDED", 0)
    for size in range(1, programs.FEWEST_TO_RELEASE + 2):
        assert program(np.ones(size, np.float32)) == size + 1
        used.append(len(jax.extend.backend.get_backend().live_executables()))
    assert used[-1] <= max(used) - programs.FEWEST_TO_RELEASE + 4


def test_the_package_imports_and_guards_forks_without_jaxs_private_function(monkeypatch):
    code = "import jax._src.xla_bridge as b; del b.backends_are_initialized; import jaxlogic.runtime.forks"
    subprocess.run([sys.executable, "-c", code], check=True)
    monkeypatch.delattr("jax._src.xla_bridge.backends_are_initialized")
    for name in ("_was_used", "_had_started", "_is_forked"):
        monkeypatch.setattr(forks, name, False)
    forks.check_process()
    forks._before()
    forks._in_child()
    with pytest.raises(RuntimeError, match="forked after JAX had started"):
        forks.check_process()


def test_worker_threads_keep_the_callers_device(train, monkeypatch):
    monkeypatch.setattr(precompile, "cores", lambda: 2)
    seen, compiled = set(), programs.Program.compiled

    def spy(program, *arguments):
        seen.add((threading.current_thread().name.partition("-")[0], programs.default_device()))
        return compiled(program, *arguments)

    monkeypatch.setattr(programs.Program, "compiled", spy)
    with jax.default_device(device := jax.devices()[1]):
        RuleClassifier(selector="search").fit(*train)
    assert seen == {(name, device) for name in ("MainThread", "jaxlogic", "ThreadPoolExecutor")}
