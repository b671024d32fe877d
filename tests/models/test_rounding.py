"""No rule and no decision rests on rounding, whatever vector instructions the CPU has."""

import json
import os
import platform
import subprocess
import sys

import jax
import numpy as np
import pandas as pd
import pytest

from jaxlogic import RuleClassifier, analysis

EXPLAIN = """
import json, sys, jaxlogic, pandas
model, X = jaxlogic.load(sys.argv[1]), pandas.read_pickle(sys.argv[2])
print(json.dumps([[reason.rule for reason in model.explain(rows)] for rows in (X, X[1:], X[::-1])]))
"""


@pytest.fixture(scope="module")
def twins(tmp_path_factory):
    """A model whose columns come in near copies, so that many rules tie; and its rules on new rows."""
    rng, folder = np.random.default_rng(0), tmp_path_factory.mktemp("twins")
    X = pd.DataFrame(rng.integers(12, size=(2700, 3)), columns=["a", "b", "c"])
    X = X.assign(a2=2 * X.a, b2=X.b.clip(3), c2=-X.c)
    y = X.a + X.b - X.c + 3 * rng.logistic(size=len(X)) > 5
    model, new = RuleClassifier().fit(X[:1200], y[:1200]), X[1200:]
    model.save(folder / "model")
    new.to_pickle(folder / "rows")
    return folder, [reason.rule for reason in model.explain(new)]


@pytest.mark.skipif(platform.machine() != "x86_64", reason="names x86 instruction sets")
@pytest.mark.slow
@pytest.mark.parametrize("instructions", ["SSE4_2", "AVX2"])
def test_a_row_gets_the_same_rule_in_any_position_with_any_instructions(instructions, twins):
    folder, expected = twins
    flags = f"{os.getenv('XLA_FLAGS', '')} --xla_cpu_max_isa={instructions}"
    environment = os.environ | {"XLA_FLAGS": flags, "JAX_ENABLE_COMPILATION_CACHE": "false"}
    command = [sys.executable, "-c", EXPLAIN, folder / "model", folder / "rows"]
    whole, shifted, backwards = json.loads(subprocess.check_output(command, env=environment))
    assert whole[1:] == shifted and whole == backwards[::-1]
    assert whole == expected


def test_a_rule_on_the_threshold_gives_the_first_class_in_the_model_and_its_export(model, train):
    X, book = train[0], model.condense(1)
    for later in (120, 420, 266, 840):
        y = np.where(np.arange(1200) < later, "stays", "leaves")
        at_base_rate = book.recount(X, y).with_threshold(later / 1200)
        assert at_base_rate.predict(X[:1]).tolist() == ["leaves"]
        assert at_base_rate.with_threshold(later / 1200 - 1e-5).predict(X[:1]).tolist() == ["stays"]
    served = jax.export.deserialize(analysis.export_function(at_base_rate, with_rows=True))
    assert served.call(*analysis.function_inputs(at_base_rate, X[:1]))["prediction"].tolist() == [0]
