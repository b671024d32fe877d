"""Compiles the later stages' programs on another core, while the backbone trains.

Compiling is most of a small fit. A program depends on shapes alone, and those are known once the
atoms are, so the later steps can be run on stand-in rows. Nothing here changes a result.
"""

import contextlib
import dataclasses
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from jaxlogic.inference.context import make_context
from jaxlogic.inference.counter import PackedRows
from jaxlogic.inference.index import Rows, index_words, make_count_table
from jaxlogic.inference.predictor import Predictor
from jaxlogic.inference.selectors import EncodedRows
from jaxlogic.runtime.blocks import cores, take
from jaxlogic.training.draft import Draft
from jaxlogic.training.generator_stages import generator_stage, with_untrained_generator
from jaxlogic.training.loop import Runner
from jaxlogic.training.schedule import generator_schedule

_ROWS = 32
_MOST_INDEX_WORDS = (
    1 << 22
)  # A larger stand-in for the index would cost more memory than it saves time.


def _stand_in(draft: Draft) -> Draft:
    """An indexed draft of a few rows with even beliefs, whose count table has the real shape."""
    some, outputs = draft.sample[:_ROWS], draft.target.outputs
    beliefs = np.full((len(some), outputs), 1 / outputs, np.float32)
    z = np.zeros((len(some), draft.backbone.width), np.float32)
    rows = Rows(draft.rows.truth[some], draft.rows.targets[some], draft.strata[some], beliefs)
    predictor = Predictor(draft.model_of(rows, rows, z))
    table = make_count_table(
        rows, np.bincount(draft.strata), len(draft.sample), draft.target.class_weights
    )
    predictor.context = make_context(predictor.fitted, table)
    return dataclasses.replace(
        draft, predictor=predictor, encoded=EncodedRows(rows.truth, z, beliefs)
    )


def _rehearsals(runner: Runner, draft: Draft) -> Iterator[Callable[[], object]]:
    """What to compile, the slowest first."""
    settings = draft.settings
    own = draft.settings.generator
    draft = _stand_in(draft)
    predictor, encoded = draft.indexed()
    no_rows = take(encoded, slice(0))
    if settings.selector == "generator" and not settings.max_rules:
        if own.teacher_epochs or (own.epochs and own.objective == "cost"):
            stage = generator_stage(draft, "imitation", np.arange(len(encoded.truth)))
            yield lambda: runner.compile(stage, generator_schedule(draft, stage.name, 1, 1))
        predictor, _ = with_untrained_generator(draft).indexed()
    if not settings.max_rules:
        yield lambda: predictor.selector.choose(predictor.context, predictor.generator, no_rows)
    words = index_words(draft.strata)
    if words * draft.pool.width <= _MOST_INDEX_WORDS:
        index = PackedRows(
            np.zeros((draft.pool.width, words), np.uint32),
            np.zeros(words, np.int32),
            draft.target.outputs,
        )
        yield lambda: index.count(
            np.zeros((0, settings.max_length), np.int32), predictor.selector.prune
        )


@contextlib.contextmanager
def compiling_ahead(runner: Runner, draft: Draft) -> Iterator[None]:
    """Rehearses in a thread while the block runs. Its errors are left for the real stage to raise."""
    # On a mesh, programs that two threads start at once can wait for each other for ever.
    if runner.mesh is not None or cores() < 2:
        yield
        return
    over = False

    def rehearse() -> None:
        for work in _rehearsals(runner, draft):
            if not over:
                work()

    with ThreadPoolExecutor(1, "jaxlogic-compile") as pool:
        pool.submit(rehearse)
        try:
            yield
        except BaseException:
            over = True
            raise
