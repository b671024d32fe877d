import jax
import numpy as np
import pytest

from jaxlogic.runtime.blocks import map_steps, run_steps


def scaled(power, factor, rows):
    return {"value": factor * rows["x"] ** power, "sum": rows["x"].sum(axis=1)}


@pytest.mark.parametrize("rows", [0, 1, 3, 48, 49, 200])
def test_any_number_of_rows_runs_through_one_program(rows):
    x, before = np.arange(2.0 * rows, dtype=np.float32).reshape(rows, 2), None
    for part in (x[:1], x):
        before = run_steps.jitted._cache_size()
        results = map_steps(scaled, (2,), (jax.device_put(3.0),), {"x": part}, 3)
    np.testing.assert_array_equal(results["value"], 3 * x**2)
    np.testing.assert_array_equal(results["sum"], x.sum(axis=1))
    assert run_steps.jitted._cache_size() == before
