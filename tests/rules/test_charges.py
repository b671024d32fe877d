import numpy as np

from jaxlogic.rules.charges import Offers


def test_charges_balance_a_book_in_which_many_rules_are_near_twins():
    """Each figure has eight rules, so a row's few best leave the charges little to choose from."""
    rng = np.random.default_rng(0)
    beliefs = rng.uniform(1, 2, (4000, 1))
    figures = np.linspace(1, 2, 12).repeat(8)[:, None] + rng.normal(0, 0.01, (96, 1))
    # The second term draws every row to the rules that state least.
    costs = np.square(figures.T - beliefs) + 0.2 * figures.T + rng.uniform(0, 0.002, (4000, 96))
    offers = Offers(costs, costs, figures, beliefs, np.full(4000, 1 / 4000), beliefs.mean())

    def misplaced(charges):
        given = (costs + charges).argmin(axis=1)
        return np.abs(np.bincount(given, (figures[given] - beliefs)[:, 0])).sum() / beliefs.sum()

    charges = offers.charges([0.2, 0.6, 2.0])
    assert misplaced(0 * charges) > 0.05 and misplaced(charges) < 0.034


def test_charges_keep_rows_from_a_near_rule_that_is_a_bad_reason():
    beliefs = np.linspace(0, 1, 500)[:, None]
    figures = np.array([[0.25], [0.75], [0.7], [0.5]])
    distances = np.abs(beliefs - figures.T)
    offers = Offers(
        distances, distances**2 + [0, 0, 1, 0], figures, beliefs, np.full(500, 0.002), 0.5
    )
    assert 2 in distances.argmin(axis=1) and 2 not in (distances + offers.charges([0.0])).argmin(
        axis=1
    )
