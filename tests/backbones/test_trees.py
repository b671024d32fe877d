import jax
import numpy as np
import pytest

from jaxlogic.atoms import find_atoms
from jaxlogic.backbones import trees
from jaxlogic.backbones.row_arrays import LabelledRows
from jaxlogic.backbones.truths import input_chains
from jaxlogic.nn.table_network import Forest


@pytest.mark.parametrize("outputs", [1, 2, 3])
def test_the_forest_gives_scikit_learns_own_logits(outputs, train):
    X, pool = train[0], find_atoms(*train)
    amounts = X.age / 20 + X.member + X.spend.fillna(0) / 2000
    targets = amounts.to_numpy() if outputs == 1 else amounts.to_numpy(int) % outputs
    chains = input_chains(pool)
    rows = LabelledRows(pool.evaluate(pool.read(X)), (), targets)
    model, forest = trees.fit_trees(rows, None, chains, 40, 0), Forest(3, outputs)
    for name, array in trees.as_forest(model, 40, chains, 96, outputs).items():
        getattr(forest, name)[...] = array
    expected = (model.predict if outputs == 1 else model.decision_function)(
        trees.chain_ranks(rows.truth, chains)
    ).reshape(len(X), -1)
    logits = jax.jit(lambda holds: forest(holds))(pool.truth(X))
    np.testing.assert_allclose(logits[:, -expected.shape[1] :], expected, atol=1e-4)
