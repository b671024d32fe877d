"""The method as pure functions of arrays, for use under `jit`, `vmap` and `grad`.

A rule is a fixed-length vector of atom indices, padded with atom 0, which holds on every row.
A belief has one entry per class; a belief with a single entry is a standardised regression target.
"""

from jaxlogic.deviances import Deviance
from jaxlogic.functional.consequent import (
    shrink_mean,
    smooth_counts,
    uncertainty_weighted_loss,
    wilson_interval,
)
from jaxlogic.functional.coverage import (
    count_by_class,
    count_coverage,
    make_lean,
    pack_truth,
    unpack_truth,
)
from jaxlogic.functional.priors import Priors, rule_cost
from jaxlogic.functional.sampler import sample_atom
from jaxlogic.functional.search import best_subset, search_rule
from jaxlogic.functional.statistics import (
    CountTable,
    RuleStats,
    count_table,
    rule_stats,
    sufficiency,
)
from jaxlogic.functional.tables import build_table, count_swaps, sample_rules

__all__ = [
    "CountTable",
    "Deviance",
    "Priors",
    "RuleStats",
    "best_subset",
    "build_table",
    "count_by_class",
    "count_coverage",
    "count_swaps",
    "count_table",
    "make_lean",
    "pack_truth",
    "rule_cost",
    "rule_stats",
    "sample_atom",
    "sample_rules",
    "search_rule",
    "shrink_mean",
    "smooth_counts",
    "sufficiency",
    "uncertainty_weighted_loss",
    "unpack_truth",
    "wilson_interval",
]
