from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor

from jaxlogic import RuleClassifier, load
from jaxlogic.atoms import bits, find_atoms
from jaxlogic.backbones import trees
from jaxlogic.backbones.row_arrays import LabelledRows
from jaxlogic.backbones.table import input_chains
from jaxlogic.backbones.trees import Forest, rank_categories, ranked_columns
from jaxlogic.data.targets import Target
from jaxlogic.models.base import fitted_of
from jaxlogic.nn.weights import Constant


def forest_logits(arrays, outputs, holds):
    forest = Forest(tuple((name, array.shape) for name, array in arrays.items()), outputs)
    for name, array in arrays.items():
        setattr(forest, name, Constant(jnp.asarray(array)))
    return jax.jit(lambda holds: forest(holds))(holds)


@pytest.mark.parametrize("outputs", [1, 2, 3])
def test_the_forest_gives_scikit_learns_own_logits(outputs, train):
    X, pool = train[0], find_atoms(*train)
    amounts = X.age / 20 + X.member + X.spend.fillna(0) / 2000
    targets = amounts.to_numpy() if outputs == 1 else amounts.to_numpy(int) % outputs
    chains = input_chains(pool)
    inputs = trees.tree_inputs(pool.evaluate(pool.read(X)), chains, {})
    kind = HistGradientBoostingRegressor if outputs == 1 else HistGradientBoostingClassifier
    model = kind(max_iter=40, max_depth=trees.TREE_DEPTH).fit(inputs, targets)
    expected = (model.predict if outputs == 1 else model.decision_function)(inputs).reshape(
        len(X), -1
    )
    logits = forest_logits(trees.as_forest(model, 40, chains, 96, outputs), outputs, pool.truth(X))
    np.testing.assert_allclose(logits[:, -expected.shape[1] :], expected, atol=1e-4)


def shops(rows, seed):
    """Every other shop is a good one for the young, and the rest are for nobody."""
    rng = np.random.default_rng(seed)
    shop, age = rng.integers(12, size=rows), rng.integers(20, 60, rows)
    X = pd.DataFrame({"shop": [f"s{n}" if n else None for n in shop], "age": age})
    return X, ((shop % 2 == 0) & (age < 45) ^ (rng.random(rows) < 0.05)).astype(int)


def test_the_forest_splits_on_ranked_categories_as_scikit_learn_did():
    X, y = shops(2500, 0)
    pool = find_atoms(X, y)
    (column,) = ranked_columns(pool, SimpleNamespace(target=Target(classes=(0, 1)), sample=y))
    assert len(column) == 11
    rows = LabelledRows(pool.evaluate(pool.read(X)), (), y, np.ones(len(y)))
    ranks, chains = rank_categories(rows, [column], pool.width)
    inputs = trees.tree_inputs(rows.truth, chains, ranks)
    # Each shop has a rank of its own, as the gaps have, and the good shops come last.
    by_rank = pd.Series(y).groupby(inputs[:, 0]).mean()
    assert (by_rank > 0.3).tolist() == [False] * 6 + [True] * 6
    model = HistGradientBoostingClassifier(max_iter=20, max_depth=trees.TREE_DEPTH).fit(inputs, y)
    logits = forest_logits(
        trees.as_forest(model, 20, chains, 32, 2) | ranks, 2, bits.unpack(rows.truth)
    )
    np.testing.assert_allclose(logits[:, 1], model.decision_function(inputs), atol=1e-4)


def test_a_model_with_ranked_categories_is_saved_whole_and_obeys_a_ban(tmp_path):
    (X, y), (new, new_y) = shops(2500, 0), shops(300, 1)
    model = RuleClassifier(selector="search").fit(X, y)
    assert fitted_of(model).backbone.weights["forest/ranks"].any()
    assert model.score(new, new_y) > 0.93
    model.save(tmp_path / "model")
    beliefs = model.backbone_proba(new)
    np.testing.assert_array_equal(load(tmp_path / "model").backbone_proba(new), beliefs)
    blind = model.steer(ban=["shop"])
    moved = new.assign(shop="s1")
    np.testing.assert_array_equal(blind.backbone_proba(moved), blind.backbone_proba(new))
