import jax
import numpy as np
import pytest
from jax.sharding import AxisType, NamedSharding
from jax.sharding import PartitionSpec as P

from jaxlogic import functional as F
from tests import twins

pytestmark = pytest.mark.skipif(jax.device_count() < 8, reason="needs 8 devices")
RNG = np.random.default_rng(0)
TRUTH = np.column_stack([np.ones(512, bool), RNG.random((512, 7)) < 0.8])
RULES, CLASSES = RNG.integers(8, size=(24, 4)), RNG.integers(3, size=16)
COVERED = TRUTH.T[RULES].all(axis=1)


@pytest.mark.parametrize(
    ("kind", "bits_spec", "rules_spec"),
    [
        (AxisType.Explicit, P(None, "a"), None),
        (AxisType.Explicit, None, P("a")),
        (AxisType.Explicit, P(None, "a"), P("b")),
        (AxisType.Explicit, P(None, ("a", "b")), P("a")),
        (AxisType.Explicit, P("b"), P(None, "b")),
        (AxisType.Auto, P(None, "a"), P("b")),
    ],
)
def test_counts_are_the_same_however_the_arguments_are_sharded(kind, bits_spec, rules_spec):
    mesh = jax.make_mesh((4, 2), ("a", "b"), (kind, kind))
    bits, rules = (
        array if spec is None else jax.device_put(array, NamedSharding(mesh, spec))
        for array, spec in ((twins.pack(TRUTH), bits_spec), (RULES, rules_spec))
    )
    for method in ("auto", "matmul"):
        counts = F.count_coverage(bits, rules, method=method)
        np.testing.assert_array_equal(counts, COVERED.sum(axis=1))
    with jax.set_mesh(mesh):
        by_class, lean = jax.jit(lambda *a: (F.count_by_class(*a, CLASSES, 3), F.make_lean(*a)))(
            bits, rules
        )
    np.testing.assert_array_equal(by_class, COVERED @ np.eye(3, dtype=int)[CLASSES.repeat(32)])
    assert lean.tolist() == [twins.lean(TRUTH, rule) for rule in RULES]


def test_a_sharded_table_is_packed_and_its_statistics_taken():
    by_rows = NamedSharding(jax.make_mesh((8,), ("a",)), P("a"))
    bits = F.pack_truth(jax.device_put(TRUTH, by_rows))
    np.testing.assert_array_equal(F.unpack_truth(bits, 512), TRUTH)
    table = F.count_table(twins.pack(TRUTH), *[np.full((512, 2), 0.5)] * 2)
    stats = F.rule_stats(table, jax.device_put(RULES, by_rows))
    np.testing.assert_array_equal(stats.support, COVERED.sum(axis=1))
