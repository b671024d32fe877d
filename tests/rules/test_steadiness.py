"""Books from other rows: round cuts, simple rules, and how often a rule recurs."""

import dataclasses

import numpy as np
import pandas as pd
import pytest

from jaxlogic import InputError, RuleClassifier, analysis, atoms
from jaxlogic.rules.books import cheapest_cover, description_lengths
from jaxlogic.rules.parts import Book


def amounts(seed):
    """The outcome rises smoothly with the charge, and jumps at an income of 3,730."""
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(
        {
            "charge": rng.uniform(20, 120, 1900).round(2),
            "income": rng.integers(1000, 9000, 1900),
            "noise": rng.random(1900).round(3),
        }
    )
    return X, rng.logistic(size=1900) < (X.charge - 70) / 25 + 6 * (X.income < 3730) - 3


def cuts(seed, column, **settings):
    pool = atoms.find_atoms(*amounts(seed), settings=settings)
    return {atom.value for atom in pool if atom.column == column}


def test_a_book_cuts_at_round_numbers_unless_the_target_jumps():
    for seed in range(3):
        assert cuts(seed, "charge", max_rules=10) == set(range(30, 120, 10))
        assert any(abs(cut - 3730) <= 30 for cut in cuts(seed, "income", max_rules=10))
    assert len(cuts(0, "charge") & cuts(1, "charge")) < 3


def test_round_numbers_and_much_used_columns_take_fewer_bits():
    given = ["charge < 100", "charge < 50", "charge < 70", "charge < 73", "noise < 0.5"]
    pool = atoms.find_atoms(*amounts(0), atoms=given, settings={"atoms.discover": False})
    rules = np.array([[1, 0], [2, 0], [3, 0], [4, 0], [5, 0], [2, 5]])
    savings = np.array([[0.0], [0], [0.95], [1], [0], [0]])
    lengths = description_lengths(pool, rules, savings)
    assert (np.diff(lengths) > 0).all() and lengths[5] == lengths[1] + lengths[4]
    assert cheapest_cover(savings, 1) == [3] and cheapest_cover(savings, 1, np.exp(-lengths)) == [2]


def test_the_seed_draws_a_books_validation_rows():
    X, y = amounts(0)
    found = [
        {
            *atoms.find_atoms(
                X, y, settings={"max_rules": 10, "atoms.round": False, "random_state": seed}
            )
        }
        for seed in (0, 1)
    ]
    assert found[0] != found[1]


def test_a_real_rule_recurs_a_near_miss_has_a_twin_and_one_of_chance_has_neither(model):
    X = amounts(0)[0]
    y, given = X.charge >= 60, ["charge >= 60", "charge < 61", "noise < 0.02"]
    book = RuleClassifier(max_rules=4, atoms=given).fit(X, y)
    fitted = book._fitted
    rules = [[[*map(str, fitted.pool)].index(text), 0, 0, 0] for text in given]
    planted = Book.of(np.array(rules, np.int32))
    book._adopt(dataclasses.replace(fitted, whole_book=planted)).set_params(atoms=None)
    found = analysis.recurrence(book, X, y, resamples=2).set_index("rule")
    assert found.loc["charge >= 60", ["same", "same_or_twin"]].tolist() == [1, 1]
    assert found.loc["charge < 61", ["same", "same_or_twin"]].tolist() == [0, 1]
    assert found.loc["noise < 0.02", ["same", "same_or_twin"]].tolist() == [0, 0]
    with pytest.raises(InputError, match="needs a book"):
        analysis.recurrence(model, X, y)
