import jax.numpy as jnp
import numpy as np
import pytest

from jaxlogic.runtime import map_rows


def scaled(power, factor, rows):
    return {"value": factor * rows["x"] ** power, "sum": rows["x"].sum(axis=1)}


@pytest.mark.parametrize("rows", [0, 1, 3, 48, 49, 200])
def test_any_number_of_rows_runs_through_one_program(rows, compiled):
    x = np.arange(2.0 * rows, dtype=np.float32).reshape(rows, 2)
    for part in (x[:1], x):
        compiled.clear()
        results = map_rows(scaled, np.float32(3), {"x": part}, 3, (2,))
    np.testing.assert_array_equal(results["value"], 3 * x**2)
    np.testing.assert_array_equal(results["sum"], x.sum(axis=1))
    assert compiled == []


def rounded_by_position(_, rows):
    """Stands for hardware that rounds each position of a step in its own way."""
    return rows.sum(axis=1) + jnp.arange(len(rows)) / 1000


@pytest.mark.parametrize("step", [2, 16, 64])
def test_a_rows_result_is_the_same_in_any_batch_on_any_hardware(step):
    rng = np.random.default_rng(0)
    x = rng.integers(30, size=(1500, 2)).astype(np.float32)  # Many rows stand twice.
    whole = map_rows(rounded_by_position, (), x, step)
    assert len(np.unique(np.round(whole - x.sum(axis=1), 3))) == step
    for rows in (np.arange(1, 1500), rng.permutation(1500), [7], [7, 7, 3]):
        again = map_rows(rounded_by_position, (), x[rows], step)
        np.testing.assert_array_equal(again, whole[rows])
