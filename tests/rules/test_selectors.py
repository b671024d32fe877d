"""The parts of a list, without a whole fit."""

import dataclasses

import numpy as np

from jaxlogic.atoms import bits
from jaxlogic.rules.fitted import with_reach_atoms
from jaxlogic.rules.lists import grow_list


def test_a_row_reaches_the_rules_down_to_the_first_that_is_true_of_it():
    truth = np.array([[1, 1, 1], [1, 0, 1], [1, 0, 0]], bool)
    atom_bits = bits.in_order(np.packbits(truth, axis=1, bitorder="little"))
    reach = with_reach_atoms(atom_bits, np.array([[1], [2], [0]]))[len(atom_bits) :]
    assert bits.unpack(reach)[:3, :3].T.tolist() == [[1, 0, 0], [1, 1, 0], [1, 1, 1]]


def test_a_list_starts_with_the_rule_that_the_beliefs_follow(model):
    fitted = model._fitted
    space = dataclasses.replace(fitted, settings=dataclasses.replace(fitted.settings, max_rules=2))
    rows = space.index.rows(space.index.slots)
    atom = next(at for at, atom in enumerate(space.pool) if str(atom) == "city = Oslo")
    holds = bits.unpack(rows.truth)[:, atom]
    rows = rows._replace(beliefs=np.float32([[0.8, 0.2], [0.1, 0.9]])[holds.astype(int)])
    singles = np.pad(np.arange(1, len(space.pool), dtype=np.int32)[:, None], [(0, 0), (0, 3)])
    (rule,) = grow_list(space, singles, rows, space.index.slots)
    assert space.pool.text(rule) == "city = Oslo"
