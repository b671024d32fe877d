import dataclasses

import numpy as np
import pytest

from jaxlogic.counting import counter, device_means
from jaxlogic.models.base import predictor_of


@pytest.mark.parametrize("fitted", ["model", "regressor"])
def test_an_accelerator_gives_the_means_that_a_cpu_gives(fitted, request, monkeypatch):
    state = predictor_of(request.getfixturevalue(fitted)).fitted
    rules = np.random.default_rng(0).integers(len(state.pool), size=(300, 3), dtype=np.int32)
    index = state.index
    if fitted == "regressor":  # Some rules then have rows without any spread.
        index = dataclasses.replace(index, targets=np.where(index.targets > 0, 0.3, -0.7))

    def figures():
        own = counter.RuleCounter(index)
        return [*own.leaks(rules), *own.moments(rules).T]

    expected = figures()
    monkeypatch.setattr(counter, "on_cpu", lambda: False)
    monkeypatch.setattr(device_means, "_TILE_WORDS", 20)
    found = figures()
    for ours, theirs in zip(found, expected, strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-12)
    supports, variances = expected[2], expected[4]
    assert (supports == 0).any()
    assert ((supports > 1) & (variances == 0)).any()
    np.testing.assert_array_equal(found[4] == 0, variances == 0)
