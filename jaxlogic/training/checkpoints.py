"""Checkpoints of a fit's training stages.

Everything else follows from the data and the seed, and is recomputed when a fit resumes.
"""

import hashlib
import shutil
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import jax
import numpy as np
from flax import nnx

from jaxlogic.backbones.own_network import CustomBackbone
from jaxlogic.data.inputs import InputRows
from jaxlogic.errors import InputError, warn_all
from jaxlogic.files.atomic import not_written, replacing_file
from jaxlogic.nn.generator import trial_step
from jaxlogic.rules.costs import BoundPrior
from jaxlogic.rules.fitted import generator_config
from jaxlogic.rules.parts import Epoch
from jaxlogic.training.draft import Draft
from jaxlogic.training.saved_arrays import this_host_alone, without_tracebacks, writing
from jaxlogic.version import __version__

if TYPE_CHECKING:
    from orbax.checkpoint import CheckpointManager

INTERVAL = 5.0  # The fewest seconds between two checkpoints.
_STAMP = "jaxlogic-checkpoint"
STAGES = ("backbone", "refit", "imitation", "estimator", "gumbel")  # Those of a fit, by name.


class Snapshot(NamedTuple):
    """A stage's progress: the metrics of each finished epoch, and the arrays of its state."""

    history: list[Epoch]
    arrays: list[np.ndarray]


class Checkpoints:
    """A folder with the latest state of each stage. In a multi-host fit, only host 0 uses it.

    Args:
        folder: It must be new or empty, or contain only checkpoints.
        replace: Whether to overwrite the checkpoints of a different fit. If false, finding them
            raises an error.
    """

    def __init__(self, folder: Path, replace: bool = False) -> None:
        self.folder, self._replace = folder, replace
        self._fingerprint, self._written = "", time.monotonic()
        self._waiting: dict[str, Snapshot] = {}
        foreign = folder.is_dir() and any(_STAMP not in path.name for path in folder.iterdir())
        if folder.is_file() or (foreign and not self.exist):
            raise InputError(
                f"{folder} is not a folder of checkpoints. Move it, or choose another."
            )

    @property
    def exist(self) -> bool:
        """Whether a fit has left anything here."""
        return (self.folder / _STAMP).is_file()

    def open(self, fingerprint: str) -> None:
        """Binds the folder to one fit's data and settings."""
        self._fingerprint = fingerprint
        if not self.exist:
            return
        if (self.folder / _STAMP).read_bytes() == fingerprint.encode():
            warn_all([f"Resuming from {self.folder}."])
        elif self._replace:
            warn_all([f"{self.folder} was another fit's, and is replaced."])
            self.clear()
        else:
            raise InputError(
                f"{self.folder} is from a fit with other data or settings, or other code of your own. "
                "Resume with the same ones, or delete it to start anew."
            )

    def _path(self, stage: str) -> Path:
        return self.folder.resolve() / f"stage-{stage}"

    def _manager(self, stage: str) -> "CheckpointManager":
        import orbax.checkpoint as ocp

        options = ocp.CheckpointManagerOptions(
            max_to_keep=1,
            create=False,
            cleanup_tmp_directories=True,
            enable_async_checkpointing=False,
            multiprocessing_options=this_host_alone(),
        )
        return ocp.CheckpointManager(self._path(stage), options=options)

    def read(self, stage: str) -> Snapshot | None:
        """The stage's latest state."""
        if not self._path(stage).is_dir():
            return None
        import orbax.checkpoint as ocp

        wanted = ocp.args.Composite(arrays=ocp.args.PyTreeRestore(), history=ocp.args.JsonRestore())
        try:
            with without_tracebacks(), self._manager(stage) as manager:
                if (epoch := manager.latest_step()) is None:
                    return None
                saved = manager.restore(epoch, args=wanted)
            return Snapshot(saved.history, [np.asarray(array) for array in saved.arrays["leaves"]])
        except Exception:  # Orbax raises a different exception type for each damaged file.
            warn_all([f"The checkpoint {self._path(stage)} is damaged, so that stage starts anew."])
            shutil.rmtree(self._path(stage))
            return None

    def offer(self, stage: str, snapshot: Snapshot) -> None:
        """Queues a stage's latest state, and writes the queue if `INTERVAL` seconds have passed."""
        self._waiting[stage] = snapshot
        if time.monotonic() - self._written < INTERVAL:
            return
        with replacing_file(self.folder / _STAMP) as stamp:
            stamp.write_text(self._fingerprint)
        for name, waiting in self._waiting.items():
            self._write(name, waiting)
        self._waiting, self._written = {}, time.monotonic()

    def _write(self, stage: str, snapshot: Snapshot) -> None:
        import orbax.checkpoint as ocp

        self._path(stage).mkdir(exist_ok=True)
        arrays = [np.asarray(array) for array in snapshot.arrays]
        items = ocp.args.Composite(
            arrays=ocp.args.PyTreeSave({"leaves": arrays}),
            history=ocp.args.JsonSave(snapshot.history),
        )
        try:
            with writing(self.folder, arrays), self._manager(stage) as manager:
                manager.save(len(snapshot.history), args=items)
        except OSError as error:
            raise not_written(self.folder, error) from error

    def clear(self) -> None:
        """Deletes the checkpoints, and the folder unless something else has been put there."""
        for path in filter(Path.is_dir, map(self._path, STAGES)):
            shutil.rmtree(path)
        for path in (self.folder / _STAMP, *self.folder.glob(f".{_STAMP}.*.partial")):
            path.unlink(missing_ok=True)
        if self.folder.is_dir() and not any(self.folder.iterdir()):
            self.folder.rmdir()


def _custom_programs(draft: Draft) -> Iterator[str]:
    """The user's JAX code as lowered programs, which do not depend on its names or its module.

    Custom atoms and scikit-learn style backbones are not included, because their outputs are hashed
    as part of the rows.
    """
    code, target, key = draft.code, draft.data.target, jax.random.key(0)
    if isinstance(code.backbone, CustomBackbone):
        own, (graph, state) = code.backbone, nnx.split(code.backbone.build(nnx.Rngs(0)))
        run = jax.jit(lambda state, *given: own.run(nnx.merge(graph, state, copy=True), *given))
        yield run.lower(state, draft.batch(np.arange(2)).inputs[0], key).as_text()
    if code.generator:
        sizes = generator_config(
            draft.settings, code, draft.pool, draft.backbone.width, target.outputs
        )
        yield jax.jit(lambda key: trial_step(sizes, key)).lower(key).as_text()
    if code.soft_prior:
        yield (
            jax.jit(
                partial(
                    BoundPrior(code.soft_prior, draft.pool, target).probe, len(draft.rows.truth)
                )
            )
            .lower()
            .as_text()
        )


def fingerprint(draft: Draft) -> str:
    """A digest of the version, settings, code and rows, so that no fit resumes another's checkpoints."""
    facts = __version__, draft.settings, draft.data.target.class_weights, *_custom_programs(draft)
    digest = hashlib.sha256(repr(facts).encode())
    for array in jax.tree.leaves((draft.rows, draft.validation, draft.data.design.groups)):
        for batch in array.batches() if isinstance(array, InputRows) else [array]:
            for leaf in jax.tree.leaves(batch):
                digest.update(np.ascontiguousarray(leaf).view(np.uint8).data if leaf.size else b"")
    return digest.hexdigest()
