"""Adding word groups to a draft, once its backbone knows which words matter."""

import dataclasses

import numpy as np

from jaxlogic.atoms import bits
from jaxlogic.atoms.pool import AtomPool
from jaxlogic.atoms.word_groups import find_groups
from jaxlogic.inference.index import Rows
from jaxlogic.inference.relevance import word_effects
from jaxlogic.runtime.blocks import take
from jaxlogic.training.draft import Draft, encode_corpus

_SHRINKAGE = 3.0  # Little, so that a rare word can show how strong it is.


def _joined(truth: np.ndarray, atoms: int, more: np.ndarray, width: int) -> np.ndarray:
    """Packed truths of so many atoms, followed by another pool's without its atom 0."""
    joined, start = np.zeros((len(truth), width // 8), np.uint8), atoms // 8
    tail = np.hstack([bits.unpack(truth[:, start:])[:, : atoms % 8], bits.unpack(more)[:, 1:]])
    packed = np.packbits(tail, axis=1, bitorder="little")[:, : width // 8 - start]
    joined[:, :start], joined[:, start : start + packed.shape[1]] = truth[:, :start], packed
    return joined


def with_word_groups(draft: Draft) -> Draft:
    """The draft with the groups that its backbone's beliefs suggest. No validation row has a say."""
    pool, settings = draft.pool, draft.settings
    if not (draft.wants_groups and pool.where(lambda atom: atom.op == "contains").any()):
        return draft
    kept = draft.sample[~draft.held[draft.sample]]
    truth, inputs, targets = take(draft.rows, kept)
    effects = word_effects(
        pool,
        Rows(truth, targets, draft.strata[kept], draft.calibrated_backbone().run(inputs)[1]),
        _SHRINKAGE,
    )
    found = find_groups(
        pool, effects, bits.to_sparse(truth), settings.text, draft.tuning.min_support
    )
    groups = AtomPool.of((atom for atom in found if atom not in pool.places), pool.schema, {})
    wider = dataclasses.replace(pool, atoms=pool.atoms + groups.atoms[1:])
    (more,) = encode_corpus(draft.corpus, groups, [])
    return dataclasses.replace(
        draft,
        pool=wider,
        rows=draft.rows._replace(truth=_joined(draft.rows.truth, len(pool), more, wider.width)),
        validation=draft.validation._replace(truth=wider.evaluate(draft.validation_texts)),
        wants_groups=False,
    )
