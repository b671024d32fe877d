"""Each source of cuts, on columns where the right cuts are known."""

import numpy as np
import pandas as pd

from jaxlogic.atoms import cuts, find_atoms, guide


def test_a_tree_cuts_where_the_target_changes_and_skips_gaps():
    ranks = np.append(np.repeat(np.arange(20), 10), [-1] * 30)
    assert guide.supervised_cuts(ranks, ((ranks >= 7) & (ranks < 15)).astype(int), 8, 5) == [7, 15]


def test_even_cuts_follow_the_rows_and_not_the_values():
    assert cuts.even_cuts(np.array([50, 10, 10, 10, 10, 10]), 2) == [1]
    assert cuts.even_cuts(np.ones(100, int), 4) == [25, 50, 75]


def test_a_later_source_keeps_its_distance_from_earlier_cuts():
    assert cuts.spaced([([50], 1), ([52, 70, 99], 10)], np.ones(100, int)) == [50, 70]


def test_columns_that_matter_only_together_get_their_cuts_and_open_the_search():
    X = pd.DataFrame(np.random.default_rng(0).integers(100, size=(3000, 4)), columns=list("abcd"))
    pool = find_atoms(X, (X.a >= 37) ^ (X.b >= 50))
    assert {"a >= 37", "b >= 50"} <= {str(atom) for atom in pool}
    ((one, other),) = pool.openers
    assert {str(pool[one]), str(pool[other])} in ({"a >= 37", "a < 37"}, {"b >= 50", "b < 50"})
