"""Around the pipeline: the columns' kinds before it, and what was left out after it."""

import dataclasses
import warnings
from pathlib import Path

from jaxlogic.atoms.atom import CUSTOM
from jaxlogic.config import Settings
from jaxlogic.data.corpus import Corpus
from jaxlogic.data.limits import MAX_ROWS
from jaxlogic.data.schema import find_schema
from jaxlogic.data.table import Name
from jaxlogic.errors import DataWarning, InputError
from jaxlogic.model import storage
from jaxlogic.training import pipeline
from jaxlogic.training.fitted import Fitted
from jaxlogic.training.loop import Trainer
from jaxlogic.training.plan import Code, Task


def with_donor(settings: Settings, code: Code) -> tuple[Settings, Fitted | None]:
    """Opens the model that `estimator.reuse` names, and takes over its estimator's settings."""
    path = settings.estimator.reuse
    if path is None:
        return settings, None
    own = [*code.atoms.values(), code.backbone, code.soft_prior]
    donor, _ = storage.read(Path(path), filter(None, own))
    theirs = donor.settings
    if not donor.estimator:
        raise InputError(
            f"{path} has no estimator to reuse. Name a model with a Gumbel-trained generator."
        )
    if (theirs.max_length, theirs.generator.objective) != (
        settings.max_length,
        settings.generator.objective,
    ):
        raise InputError(
            f"The estimator of {path} is for max_length={theirs.max_length} and "
            f"generator.objective={theirs.generator.objective}. Use the same, or fit a new one."
        )
    estimator = dataclasses.replace(theirs.estimator, reuse=path)
    return dataclasses.replace(settings, estimator=estimator), donor


def fit(
    trainer: Trainer,
    corpus: Corpus,
    named: bool,
    texts: list[Name],
    task: Task,
    code: Code,
    donor: Fitted | None,
) -> Fitted:
    """Fits, drops the columns that nothing reads, and warns of what the user should know."""
    if len(corpus) > MAX_ROWS:
        raise InputError(
            f"X has {len(corpus):,} rows, and the limit is {MAX_ROWS:,}. Pass a sample."
        )
    schema, notes = find_schema(corpus.preview(), named, texts)
    if donor and {c.name for c in donor.schema.columns} - {c.name for c in schema.columns}:
        raise InputError(
            "The estimator of estimator.reuse was fitted on other columns. Pass the same."
        )
    fitted = pipeline.fit(trainer, schema, corpus, task, code, donor)
    atoms = fitted.pool.atoms
    used = {*schema.texts, *(atom.column for atom in atoms)}
    reads_all = bool(code.backbone) or any(atom.op == CUSTOM for atom in atoms)
    if reads_all or trainer.settings.backbone.reads == "columns":
        used = set(schema.names)
    reason = "none of its values is common or telling enough"
    idle = tuple((column.name, reason) for column in schema.columns if column.name not in used)
    left_out = () if reads_all else schema.left_out + idle
    notes += [f"Column {name!r} is left out: {reason}." for name, reason in left_out]
    if len(atoms) == 1:
        notes.append("No column gives an atom, so every row gets the base rate.")
    for note in notes:
        warnings.warn(note, DataWarning, stacklevel=4)
    columns = tuple(column for column in schema.columns if column.name in used)
    return dataclasses.replace(
        fitted, schema=dataclasses.replace(schema, columns=columns, left_out=left_out)
    )
