"""Multi-host fits, in which each host holds a part of the rows and shares them as needed."""

import contextlib
import pickle
from collections.abc import Callable, Iterator, Mapping
from typing import TypeVar

import jax
import numpy as np
import pandas as pd
from jax.experimental.compilation_cache import compilation_cache
from jax.experimental.multihost_utils import process_allgather

from jaxlogic.data.frames import PREVIEW_ROWS, Corpus, concat_frames, spread_rows, stacked
from jaxlogic.errors import InputError, listing
from jaxlogic.runtime import on_cpu

Result = TypeVar("Result")
_MESSAGE_BYTES = 1 << 26  # Bytes that a host sends at once.


@contextlib.contextmanager
def identical_programs() -> Iterator[None]:
    """Makes all hosts compile the very same programs, for the length of a fit.

    CPUs match the parts of a collective by their programs' fingerprints, and wait for ever if those
    differ. They differ if one host loads a program from JAX's cache, or calls it from another line.
    """
    wanted = {"jax_enable_compilation_cache": False, "jax_traceback_in_locations_limit": 0}
    before = {name: getattr(jax.config, name) for name in wanted}

    def apply(settings: Mapping[str, object]) -> None:
        for name, value in settings.items():
            jax.config.update(name, value)
        compilation_cache.reset_cache()  # JAX remembers whether its cache is in use.

    apply(wanted if on_cpu() else before)
    try:
        yield
    finally:
        apply(before)


def gather(value: Result) -> list[Result]:
    """Returns the value of every host. All hosts must call this together.

    The values travel as pickles, which are exchanged only between the processes of one job.
    """
    payload = np.frombuffer(pickle.dumps(value, protocol=5), np.uint8)
    written = process_allgather(np.array([len(payload)], np.int64).view(np.uint8))
    sizes = np.ascontiguousarray(written).view(np.int64).ravel()
    padded = np.pad(payload, (0, int(sizes.max()) - len(payload)))
    pieces = [
        process_allgather(padded[at : at + _MESSAGE_BYTES])
        for at in range(0, len(padded), _MESSAGE_BYTES)
    ]
    return [pickle.loads(data[:size]) for data, size in zip(np.hstack(pieces), sizes, strict=True)]


def on_first_host(work: Callable[[], Result]) -> Result:
    """Runs `work` on the first host alone. Every host gets its result, or raises its error."""
    results: list[Result] = []
    failure = None
    if jax.process_index() == 0:
        try:
            results.append(work())
        except (InputError, OSError) as error:
            failure = error
    results, failure = gather((results, failure))[0]
    if failure:
        raise failure
    return results[0]


class SharedCorpus:
    """A `Corpus` of all hosts' rows, in the order of the hosts."""

    def __init__(self, local: Corpus) -> None:
        if local.inputs is not None:
            raise InputError(
                "A fit across hosts cannot read WithInputs. Fit on one host, or train an nn.RuleHead."
            )
        self._local, self.inputs = local, None
        sizes, names = zip(*gather((len(local), list(local.take(np.arange(1))))), strict=True)
        if any(other != names[0] for other in names):
            raise InputError(f"The hosts have different columns: {listing(names)}. Pass the same.")
        self._size, self._start = sum(sizes), sum(sizes[: jax.process_index()])

    def __len__(self) -> int:
        return self._size

    def preview(self) -> pd.DataFrame:
        return self.take(spread_rows(len(self), PREVIEW_ROWS))

    def take(self, rows: np.ndarray) -> pd.DataFrame:
        wanted, order = np.unique(rows, return_inverse=True)
        first, last = np.searchsorted(wanted, [self._start, self._start + len(self._local)])
        part = self._local.take(wanted[first:last] - self._start) if last > first else None
        return concat_frames([frame for frame in gather(part) if frame is not None]).iloc[order]

    def frames(self) -> Iterator[pd.DataFrame]:
        return self._local.frames()

    def join(self, array: np.ndarray) -> np.ndarray:
        return stacked(gather(array))
