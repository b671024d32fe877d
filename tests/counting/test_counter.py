import jax
import numpy as np
import pytest

from jaxlogic.atoms import bits
from jaxlogic.counting.counter import PackedRows
from jaxlogic.functional import kernels
from jaxlogic.runtime.meshes import make_mesh


@pytest.mark.parametrize("devices", [1, 2, 8])
def test_sharded_counts_are_exact_past_two_to_the_24(devices):
    words = np.full((3, 2**19 + 3), 2**32 - 1, np.uint32)
    words[1, 0], words[2, -1] = 1, 0  # Each of the two removes rows in one shard only.
    classes = (np.arange(words.shape[1]) > 2**19).astype(np.int32)
    rows = PackedRows(words, classes, 2, make_mesh(jax.devices(), devices))
    lean, counts = rows.count(np.array([[1, 2, 1], [2, 0, 0]], np.int32), prune=True)
    assert counts.tolist() == [[2**24 + 1, 32], [2**24 + 32, 32]]
    assert lean.tolist() == [[1, 2, 0], [2, 0, 0]]


@pytest.mark.skipif(jax.default_backend() != "cpu", reason="names the CPU's kernel")
def test_models_count_through_the_kernel_that_is_benchmarked(monkeypatch):
    tiled = kernels.count_tiled
    monkeypatch.setattr(kernels, "count_tiled", lambda *a, **k: tiled(*a, **k) + 1000)
    rows = PackedRows(
        np.ones((13, 11), np.uint32), np.zeros(11, np.int32), 1
    )  # A shape of its own.
    assert rows.count(np.zeros((1, 4), np.int32), prune=False)[1].tolist() == [[1011]]


def test_training_rows_are_recognised_in_any_order(model, train, test):
    fitted, order = model._predictor.fitted, np.random.default_rng(0).permutation(1200)
    keys = bits.row_keys(fitted.pool.evaluate(fitted.pool.read(train[0])))
    targets = fitted.target.encode(train[1].to_numpy())
    np.testing.assert_array_equal(fitted.index.find_rows(keys), np.arange(1200))
    found = fitted.index.find_rows(keys[order], targets[order])
    np.testing.assert_array_equal(keys[order][found], keys)
    assert fitted.index.find_rows(keys[order], targets) is None
    assert fitted.index.find_rows(keys[1:]) is None
    assert fitted.index.find_rows(np.append(keys[1:], keys[1])) is None
