import subprocess
import sys

import numpy as np
import pytest

from jaxlogic import InputError
from jaxlogic.atoms import find_atoms
from tests.recount import holds
from tests.tables import bills, reviews


def test_the_atoms_are_those_of_a_fit(model, regressor, train):
    assert find_atoms(*train).atoms[1:] == model.atoms_
    assert find_atoms(train[0], bills(train[0])).atoms[1:] == regressor.atoms_


def test_the_truth_table_agrees_with_pandas_and_atoms_print(train, test):
    atoms = find_atoms(*train, settings={"atoms.max_bins": 3})
    truth = atoms.truth(test[0])
    assert truth.shape == (300, len(atoms)) and truth[:, 0].all()
    for at in range(1, len(atoms)):
        np.testing.assert_array_equal(truth[:, at], holds(atoms[at].to_record(), test[0]))
    assert atoms.text([1, 0, 2]) == f"{atoms[1]} AND {atoms[2]}"
    assert f"   1  {atoms[1]}\n" in repr(atoms)
    with pytest.raises(InputError, match="- age"):
        atoms.truth(test[0].drop(columns="age"))


def test_a_list_of_texts_gives_word_atoms():
    X, y = reviews(300, 0)
    atoms = find_atoms(list(X.text), y)
    holding = np.flatnonzero(atoms.truth(["Tasty!"])[0])
    assert atoms.text(holding) == 'text contains "tasty"'


def test_atoms_need_no_jax():
    code = "import sys; sys.modules['jax'] = None; from jaxlogic.atoms import find_atoms\n"
    code += "print(find_atoms([[1], [2]], [0, 1])[1])"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "x0 = 1\n"
