import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxlogic import functional as F
from jaxlogic.functional import kernels

METHODS = ["auto", "packed", "matmul", "pallas"]


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(("words", "rules"), [(1, 1), (7, 40), (2 * kernels.TILE_WORDS + 3, 150)])
def test_every_method_gives_the_exact_counts_at_any_precision(method, words, rules):
    rng = np.random.default_rng(words)
    bits = rng.integers(2**32, size=(11, words), dtype=np.uint32)
    chosen = rng.integers(11, size=(rules, 4))  # With repeated atoms.
    with jax.default_matmul_precision("bfloat16"):
        counts = F.count_coverage(jnp.asarray(bits), jnp.asarray(chosen), method=method)
    expected = np.bitwise_count(np.bitwise_and.reduce(bits[chosen], axis=1)).sum(axis=1)
    np.testing.assert_array_equal(counts, expected)


@pytest.mark.parametrize("method", METHODS[1:])
def test_counts_are_exact_where_float32_is_not(method):
    bits = np.full((1, 2**19 + 1), 2**32 - 1, np.uint32)
    bits[0, 0] = 1
    counts = F.count_coverage(jnp.asarray(bits), jnp.zeros((2, 2), jnp.int32), method=method)
    assert counts.tolist() == [2**24 + 1] * 2


def test_memory_does_not_grow_with_the_rules():
    def scratch(rules):
        shapes = (
            jax.ShapeDtypeStruct((352, 31_250), np.uint32),
            jax.ShapeDtypeStruct((rules, 4), np.int32),
        )
        return F.count_coverage.lower(*shapes).compile().memory_analysis().temp_size_in_bytes

    # The rules and their counts take 20 bytes each; one rule's rows would take 125,000.
    assert scratch(1_000_000) - scratch(10_000) < 1_000_000 * 64


@pytest.mark.parametrize("platform", ["cuda", "tpu"])
def test_the_kernels_lower_for_accelerators(platform):
    bits, rules = jnp.ones((64, 200), jnp.uint32), jnp.ones((50, 4), jnp.int32)
    beliefs, allowed = jnp.full((6400, 2), 0.5), jnp.ones(64, bool)
    table = F.count_table(bits, beliefs, beliefs)

    def lowered(function, *arguments):
        triton = [jax.export.DisabledSafetyCheck.custom_call("__gpu$xla.gpu.triton")]
        export = jax.export.export(jax.jit(function), platforms=[platform], disabled_checks=triton)
        return export(*arguments).mlir_module()

    # Later versions of JAX lower Triton only for a GPU that they can name.
    triton_lowers = (
        platform != "cuda" or jax.__version__.startswith("0.10.") or jax.default_backend() == "gpu"
    )
    counters = {
        m: lowered(functools.partial(F.count_coverage, method=m), bits, rules)
        for m in METHODS
        if m != "pallas" or triton_lowers
    }
    assert ("dot_general" in counters["auto"]) == (platform == "tpu")
    if triton_lowers:
        assert ("triton" in counters["pallas"]) == (platform == "cuda")
    assert ("popcnt" if platform == "cuda" else "dot_general") in lowered(F.make_lean, bits, rules)
    assert "scatter" not in lowered(
        lambda *a: F.count_by_class(*a, 20), bits, rules, jnp.zeros(200, int)
    )
    assert "exponential" in lowered(F.sample_atom, jax.random.key(0), jnp.zeros(64), allowed)
    search = lowered(F.search_rule, table, F.Priors(), beliefs[0], allowed)
    assert (
        search.count("stablehlo.dot_general") == search.count("precision = [HIGHEST, HIGHEST]") > 0
    )
