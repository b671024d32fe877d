import jax
import numpy as np
import pytest

from jaxlogic.atoms import bits
from jaxlogic.data.design import Design
from jaxlogic.data.targets import Target
from jaxlogic.functional import kernels
from jaxlogic.rules.counter import RuleCounter
from jaxlogic.rules.index import RowIndex
from jaxlogic.runtime import make_mesh


def counter_of(words, classes, mesh=None):
    nothing = np.zeros((0, 2))
    index = RowIndex(words, classes, nothing, nothing, nothing, Design(size=0))
    return RuleCounter(index, Target(classes=(0, 1)), mesh)


@pytest.mark.parametrize("devices", [1, 2, pytest.param(8, marks=pytest.mark.slow)])
def test_sharded_counts_are_exact_past_two_to_the_24(devices):
    words = np.full((3, 2**19 + 3), 2**32 - 1, np.uint32)
    words[1, 0], words[2, -1] = 1, 0  # Each of the two removes rows in one shard only.
    classes = (np.arange(words.shape[1]) > 2**19).astype(np.int32)
    counter = counter_of(words, classes, make_mesh(jax.devices(), devices))
    lean, _ = counter.distinct_lean(np.array([[1, 2, 1], [2, 0, 0]], np.int32))
    assert lean.tolist() == [[1, 2, 0], [2, 0, 0]]
    assert counter.counts(lean).tolist() == [[2**24 + 1, 32], [2**24 + 32, 32]]


@pytest.mark.skipif(jax.default_backend() != "cpu", reason="names the CPU's kernel")
def test_models_count_through_the_kernel_that_is_benchmarked(monkeypatch):
    tiled = kernels.count_tiled
    monkeypatch.setattr(kernels, "count_tiled", lambda *a, **k: tiled(*a, **k) + 1000)
    counter = counter_of(
        np.ones((13, 11), np.uint32), np.zeros(11, np.int32)
    )  # A shape of its own.
    assert counter.counts(np.zeros((1, 4), np.int32)).tolist() == [[1011, 1000]]


def test_training_rows_are_recognised_in_any_order(model, train, test):
    fitted, order = model._fitted, np.random.default_rng(0).permutation(1200)
    keys = bits.row_keys(fitted.pool.evaluate(fitted.pool.read(train[0])))
    targets = fitted.target.encode(train[1].to_numpy())
    np.testing.assert_array_equal(fitted.index.find_rows(keys), np.arange(1200))
    found = fitted.index.find_rows(keys[order], targets[order])
    np.testing.assert_array_equal(keys[order][found], keys)
    assert fitted.index.find_rows(keys[order], targets) is None
    assert fitted.index.find_rows(keys[1:]) is None
    assert fitted.index.find_rows(np.append(keys[1:], keys[1])) is None
