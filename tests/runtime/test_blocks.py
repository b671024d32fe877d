import jax.numpy as jnp
import numpy as np
import pytest

from jaxlogic import runtime
from jaxlogic.backbones.encoder import map_by_length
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


@pytest.fixture
def slots(monkeypatch):
    """Takes the CPU for an accelerator. Gives the number of slots that each call computes."""
    computed, run = [], runtime.run_compiled

    def counting(function, static, shared, block, steps, **options):
        computed.append(int(steps) * static[2])
        return run(function, static, shared, block, steps, **options)

    monkeypatch.setattr(runtime, "run_compiled", counting)
    token = runtime._TRACED_FOR.set("accelerator")
    yield computed
    runtime._TRACED_FOR.reset(token)


@pytest.mark.parametrize(
    ("rows", "most"), [(1, 64), (1024, 2048), (8192, 8192 / 0.75), (50_000, 50_000 / 0.85)]
)
def test_an_accelerator_pads_little_and_a_row_still_ignores_its_batch(rows, most, slots):
    x = np.random.default_rng(0).random((rows, 2), np.float32)
    whole = map_rows(rounded_by_position, (), x, runtime.block_rows())
    assert rows <= sum(slots) <= most
    assert map_rows(rounded_by_position, (), x[-1:], runtime.block_rows()) == whole[-1]


@pytest.mark.parametrize(("rows", "expected"), [(1, 16), (100, 256), (1024, 1024), (5000, 5120)])
def test_an_accelerator_counts_a_few_rules_in_a_small_step(rows, expected, slots):
    map_rows(
        scaled,
        np.float32(3),
        {"x": np.ones((rows, 2), np.float32)},
        runtime.WIDE_STEP,
        (2,),
        in_order=True,
    )
    assert sum(slots) == expected


@pytest.mark.parametrize(("length", "texts"), [(10, 64), (500, 8)])
def test_an_accelerator_pads_one_text_to_few_tokens(length, texts, slots):
    ids = np.pad(np.ones((1, length), np.int32), [(0, 0), (0, 512 - length)])
    map_by_length(lambda weights, inputs: inputs[0].sum(axis=1), {}, (ids,), 512, ())
    assert slots == [texts]
