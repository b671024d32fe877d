"""A fit in progress. Each step of the method takes a `Draft`, and returns the next one."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from jaxlogic.atoms.pool import AtomPool
from jaxlogic.atoms.word_groups import WordVectors
from jaxlogic.backbones.blending import Blend
from jaxlogic.backbones.building import Backbone
from jaxlogic.backbones.encoder import trimmed
from jaxlogic.backbones.neural import NeuralBackbone
from jaxlogic.backbones.row_arrays import EncodedRows, LabelledRows
from jaxlogic.config.settings import Settings
from jaxlogic.data.inputs import loaded
from jaxlogic.data.table import Table
from jaxlogic.data.training_set import TrainingSet
from jaxlogic.errors import InputError
from jaxlogic.rules.fitted import Fitted
from jaxlogic.rules.parts import Tuning, UserCode
from jaxlogic.runtime import take


@dataclass(frozen=True, kw_only=True, repr=False)
class Draft:
    """A fit in progress, whose atoms are evaluated on all rows. The fields are internal.

    Attributes:
        settings: What is being fitted.
        code: The user's own code.
        data: The training rows as they were given, and which of them are sampled and held out.
        pool: The atoms.
        rows: All training rows, in the order given.
        validation: The shuffled validation rows. They are held-out training rows, or rows that the
            user passed separately; the latter never enter a rule's counts.
        validation_texts: The same rows as a table, if they have texts.
        backbone: Until it is trained, it holds only the weights that are not initialised at random.
        tuning: The numbers that the fit has chosen so far.
        wants_groups: Whether word groups are still to be found.
        word_vectors: The meanings by which they are found, if there are any.
        blend: Set by the backbone's stage: how its network is blended with a second model.
        unseen: Set by `calibrate`: the validation rows, as the backbone read them before it had seen them.
        teacher_rules: The search's rules for the first rows of the sample. Set by `calibrate`, or else by
            the imitation stage.
        indexed: Set by `index_rows`: the model as it stands, and the rows of `data.sample` as its
            selector sees them.
    """

    settings: Settings
    code: UserCode
    data: TrainingSet
    pool: AtomPool
    rows: LabelledRows
    validation: LabelledRows
    validation_texts: Table
    backbone: Backbone
    tuning: Tuning
    wants_groups: bool
    word_vectors: WordVectors | None
    blend: Blend | None = None
    unseen: EncodedRows | None = None
    teacher_rules: np.ndarray | None = None
    indexed: tuple[Fitted, EncodedRows] | None = None

    def __repr__(self) -> str:
        return f"<Draft of {len(self.rows.truth):,} rows and {len(self.pool) - 1:,} atoms>"

    @property
    def has_generator(self) -> bool:
        """Whether the settings ask for a generator."""
        return self.settings.selector == "generator" and not self.settings.max_rules

    @property
    def network(self) -> NeuralBackbone:
        """The backbone, if it is one that gradients can train."""
        if not isinstance(self.backbone, NeuralBackbone):
            raise InputError(
                "A TrainedBackbone or a scikit-learn style model has no weights to train. Go on with "
                "calibrate(draft), "
                "and keep generator.objective at 'cost'."
            )
        return self.backbone

    def batch(self, positions: np.ndarray) -> LabelledRows:
        """The training rows at these positions, with token ids cut to the length that they need."""
        batch, window = loaded(take(self.rows, positions)), self.network.tuned_window
        return batch._replace(inputs=trimmed(batch.inputs, window)) if window else batch

    def with_model(self, **changes: Any) -> Self:
        """The draft with some fields of its indexed model changed."""
        fitted, encoded = model_and_sample(self)
        changed = replace(fitted, **changes)
        return replace(self, indexed=(changed, encoded))


def check_is_draft(draft: object) -> None:
    """Raises unless this is a draft."""
    if not isinstance(draft, Draft):
        raise InputError(
            f"Pass a draft, not a {type(draft).__name__}. start_draft gives the first one, and "
            "stage.finish(params) the next."
        )


def trained_backbone(draft: Draft, *, final: bool) -> Backbone:
    """The blended backbone. Only in the `final` one has the second model seen the validation rows."""
    check_is_draft(draft)
    if (blend := draft.blend) is None:
        raise InputError("The draft's backbone has no weights yet. Train its backbone_stage first.")
    if not isinstance(draft.backbone, NeuralBackbone):
        return draft.backbone
    return draft.backbone.blended(
        blend.network_factor, blend.final if final else blend.for_validation
    )


def model_and_sample(draft: Draft) -> tuple[Fitted, EncodedRows]:
    """`Draft.indexed`. Raises if the rows have not been indexed."""
    check_is_draft(draft)
    if draft.indexed is None:
        raise InputError("The draft's rows are not indexed yet. Call index_rows(draft) first.")
    return draft.indexed
