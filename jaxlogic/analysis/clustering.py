"""Clusters of explanations, in which a shortcut or a blind spot stands out."""

import itertools
import numbers

import numpy as np
import pandas as pd
from sklearn.cluster import KMeans

from jaxlogic.data.frames import ColumnLike, TableLike
from jaxlogic.data.tokens import is_word, tokenise
from jaxlogic.errors import InputError
from jaxlogic.explain.predictions import Predictions
from jaxlogic.models.base import RuleModel, not_empty, predictions_of

ATOMS_SHOWN = 5


def _assign(predictions: Predictions, count: int) -> np.ndarray:
    """Each row's cluster, by k-means on the mean embedding of its rule's atoms."""
    rules = predictions.fitted.pool.plain(predictions.choices.rules)
    vectors = predictions.fitted.relevance.vectors
    sums = sum(vectors[atoms] * (atoms > 0)[:, None] for atoms in rules.T)
    embeddings = sums / np.maximum(np.count_nonzero(rules, axis=1), 1)[:, None]
    # The rows without a rule are a cluster of their own.
    labels, own = np.full(len(rules), count), rules.any(axis=1) | (count == 1)
    if own.any():
        count = min(count - (not own.all()), len(np.unique(embeddings[own], axis=0)))
        means = KMeans(count, n_init=4, random_state=0).fit(
            embeddings[own], sample_weight=predictions.used[own] + 1e-9
        )
        labels[own] = means.labels_
    return labels[predictions.choices.given]


def find_clusters(predictions: Predictions, count: int) -> pd.DataFrame:
    """`clusters`, of rules that are chosen already."""
    if not isinstance(count, numbers.Integral) or count < 1:
        raise InputError(
            f"The number of clusters must be a whole number of at least 1, not {count!r}."
        )
    assigned, lines = _assign(predictions, count), []
    texts = [
        predictions.table.columns[name].values for name in predictions.fitted.pool.schema.texts
    ]
    words = np.sum(
        [[sum(map(is_word, tokenise(text))) for text in column] for column in texts], axis=0
    )
    members = sorted(
        (np.flatnonzero(assigned == at) for at in np.unique(assigned)), key=len, reverse=True
    )
    for number, rows in enumerate(members, 1):
        line = {"cluster": number, **predictions.summary(rows)}
        if texts:
            line["mean_words"] = words[rows].mean()
        common = itertools.islice(predictions.atom_shares(rows).items(), ATOMS_SHOWN)
        lines.append(
            line | {"atoms": {str(a): share for a, share in common}, "members": rows.tolist()}
        )
    return pd.DataFrame(lines)


def clusters(
    model: RuleModel,
    X: TableLike,
    y: ColumnLike | None = None,
    *,
    count: int = 10,
    sample_weight: ColumnLike | None = None,
) -> pd.DataFrame:
    """Groups rows whose rules are alike, the largest cluster first.

    Each line has the cluster's `rows`, its predicted mix, `mean_words` for text, its most frequent
    `atoms` with their shares, and the positions of its `members`. With `y` it also has the actual
    mix, and `accuracy` or `rmse`.
    """
    predictions = not_empty(predictions_of(model, X, y, sample_weight))
    found, kept = find_clusters(predictions, count), predictions.design.kept_rows
    return (
        found if kept is None else found.assign(members=[kept[m].tolist() for m in found.members])
    )
