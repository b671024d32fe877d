"""Checkpoints of a fit's training stages.

Everything else follows from the data and the seed, and is recomputed when a fit resumes.
"""

import contextlib
import dataclasses
import hashlib
import itertools
import json
import shutil
import signal
import threading
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import jax
import numpy as np
from flax import nnx

from jaxlogic.backbones.own_network import CustomBackbone
from jaxlogic.config.changes import flatten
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
_MOST_TIME_SHARE = 0.05  # A large state is saved less often, so that saving takes no more of a run.
_STAMP = "jaxlogic-checkpoint"
_ROWS, _CODE = "the training data", "the code of your own"
STAGES = ("backbone", "refit", "imitation", "estimator", "gumbel")  # Those of a fit, by name.


class Snapshot(NamedTuple):
    """A stage's progress: the metrics of its finished epochs and of the chunks since, and its arrays."""

    history: list[Epoch]
    chunks: list[dict[str, float]]
    arrays: list[np.ndarray]


class Checkpoints:
    """A folder with the latest state of each stage. In a multi-host fit, only host 0 uses it.

    Args:
        folder: It must be new or empty, or contain only checkpoints.
        resumes: Whether to go on from the checkpoints that it has. If false, they are deleted.
    """

    def __init__(self, folder: Path, resumes: bool = True) -> None:
        self.folder, self._resumes = folder, resumes
        self._facts = dict[str, str]()
        self._written, self._writing_seconds = time.monotonic(), 0.0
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

    @property
    def is_due(self) -> bool:
        """Whether it is time for another checkpoint."""
        return time.monotonic() - self._written >= max(
            INTERVAL, self._writing_seconds / _MOST_TIME_SHARE
        )

    def open(self, facts: dict[str, str]) -> None:
        """Binds the folder to one fit, which `describe_fit` describes."""
        self._facts = facts
        if not self.exist:
            return
        if not self._resumes:
            warn_all([f"Without --resume, this run starts anew and replaces {self.folder}."])
            self.clear()
            return
        try:
            earlier = dict(json.loads((self.folder / _STAMP).read_bytes()))
        except (ValueError, TypeError):
            earlier = {"the version of jaxlogic": "another"}
        if changed := [name for name in earlier if earlier[name] != facts.get(name)]:
            causes = [
                f"{name} changed"
                if name in (_ROWS, _CODE)
                else f"{name} was {earlier[name]}, and is now {facts.get(name)}"
                for name in changed
                # Other settings can give other atoms, and so change the rows as the fit sees them.
                if name != _ROWS or len(changed) == 1
            ]
            raise InputError(
                f"{self.folder} is from a fit with other data or settings: {'; '.join(causes)}. "
                "Resume with the same ones, or delete it to start anew."
            )
        warn_all([f"Resuming from {self.folder}."])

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

        wanted = ocp.args.Composite(arrays=ocp.args.PyTreeRestore(), figures=ocp.args.JsonRestore())
        try:
            with without_tracebacks(), self._manager(stage) as manager:
                if (latest := manager.latest_step()) is None:
                    return None
                saved = manager.restore(latest, args=wanted)
            arrays = [np.asarray(array) for array in saved.arrays["leaves"]]
            return Snapshot(saved.figures["epochs"], saved.figures["chunks"], arrays)
        except Exception:  # Orbax raises a different exception type for each damaged file.
            warn_all([f"The checkpoint {self._path(stage)} is damaged, so that stage starts anew."])
            shutil.rmtree(self._path(stage))
            return None

    def offer(self, stage: str, snapshot: Snapshot, at_once: bool = False) -> None:
        """Queues a stage's latest state, and writes the queue if a checkpoint is due."""
        self._waiting[stage] = snapshot
        if not (at_once or self.is_due):
            return
        import orbax.checkpoint  # noqa: F401  (The time of this import is no part of writing.)

        start = time.monotonic()
        with replacing_file(self.folder / _STAMP) as stamp:
            stamp.write_text(json.dumps(self._facts))
        for name, waiting in self._waiting.items():
            self._write(name, waiting)
        self._waiting, self._written = {}, time.monotonic()
        self._writing_seconds = self._written - start

    def _write(self, stage: str, snapshot: Snapshot) -> None:
        import orbax.checkpoint as ocp

        self._path(stage).mkdir(exist_ok=True)
        arrays = [np.asarray(array) for array in snapshot.arrays]
        items = ocp.args.Composite(
            arrays=ocp.args.PyTreeSave({"leaves": arrays}),
            figures=ocp.args.JsonSave({"epochs": snapshot.history, "chunks": snapshot.chunks}),
        )
        try:
            with writing(self.folder, arrays), self._manager(stage) as manager:
                manager.save((manager.latest_step() or 0) + 1, args=items)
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


class Preempted(SystemExit):
    """The job was told to end, and has written a checkpoint."""


_SYNC_POINTS = itertools.count()  # The hosts number their polls alike, over all fits of a job.


@contextlib.contextmanager
def watching_for_preemption(is_wanted: bool) -> Iterator[Callable[[], bool]]:
    """Yields a function that says whether the job has got SIGTERM. Call it between steps.

    Under `jax.distributed`, JAX catches the signal, and Orbax finds a step at which all hosts stop. It
    has no such support for a single process, so there this block catches the signal, unless the program
    has a handler of its own.
    """
    if is_wanted and jax.distributed.is_initialized():
        import orbax.checkpoint as ocp

        yield lambda: ocp.multihost.reached_preemption(next(_SYNC_POINTS))
        return
    is_told = threading.Event()
    is_main = threading.current_thread() is threading.main_thread()
    if not (is_wanted and is_main and signal.getsignal(signal.SIGTERM) == signal.SIG_DFL):
        yield is_told.is_set
        return
    signal.signal(signal.SIGTERM, lambda number, frame: is_told.set())
    try:
        yield is_told.is_set
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)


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


def describe_fit(draft: Draft) -> dict[str, str]:
    """What a resumed fit must have in common with the stopped one. The number of devices may differ."""
    rows = hashlib.sha256()
    for array in jax.tree.leaves((draft.rows, draft.validation, draft.data.design.groups)):
        for batch in array.batches() if isinstance(array, InputRows) else [array]:
            for leaf in jax.tree.leaves(batch):
                rows.update(np.ascontiguousarray(leaf).view(np.uint8).data if leaf.size else b"")
    settings = flatten(dataclasses.asdict(draft.settings))
    return {
        "the version of jaxlogic": __version__,
        **{name: repr(value) for name, value in settings.items() if name != "devices"},
        "class_weight": repr(draft.data.target.class_weights),
        _CODE: hashlib.sha256("".join(_custom_programs(draft)).encode()).hexdigest(),
        _ROWS: rows.hexdigest(),
    }
