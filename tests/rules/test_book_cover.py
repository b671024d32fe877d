import numpy as np
import pytest

from jaxlogic.rules.books import cheapest_cover
from jaxlogic.rules.exchanging import Exchange

CHARGE = 1.0


def worth(exchange, book):
    """The saving less the charge, computed row by row."""
    offers = np.vstack([np.zeros(len(exchange.beliefs)), exchange.savings[book]])
    owners = np.array([-1, *book])[offers.argmax(axis=0)]
    gaps = exchange.figures[owners] - exchange.beliefs
    misplaced = sum(np.abs(gaps[owners == rule].sum(axis=0)).sum() for rule in set(owners))
    return offers.max(axis=0).sum() - CHARGE * misplaced


@pytest.mark.parametrize("outputs", [1, 3])
def test_the_last_place_of_a_book_ends_with_its_best_rule(outputs):
    rng = np.random.default_rng(outputs)
    savings = (rng.random((40, 300)) * (rng.random((40, 300)) < 0.3)).astype(np.float32)
    exchange = Exchange(savings, rng.random((41, outputs)), rng.random((300, outputs)))
    greedy = cheapest_cover(savings, 6)
    *kept, last = book = exchange.improved(greedy, CHARGE)
    assert len(set(book)) == 6 and worth(exchange, book) > worth(exchange, greedy)
    others = set(range(40)) - set(kept)
    assert last == max(others, key=lambda rule: worth(exchange, [*kept, rule]))
