"""The truth table on a mesh: split by rows, counted under `shard_map`, and summed with `psum`."""

import functools
import threading
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from jaxlogic.functional import count_by_class, make_lean
from jaxlogic.nn.blocks import block_rows, map_blocks, map_steps, on_cpu

AXIS = "rows"
_BY_WORDS, _WHOLE = PartitionSpec(None, AXIS), PartitionSpec()


def make_mesh(devices: list[Any], wanted: int | str) -> Mesh | None:
    """A mesh of the first `wanted` devices, or of "all"; None if that is a single one."""
    chosen = devices[: wanted if isinstance(wanted, int) else None]
    return Mesh(np.array(chosen), (AXIS,)) if len(chosen) > 1 else None


def place(array: Any, mesh: Mesh, *axes: str | None) -> jax.Array:
    """Puts an array that every host holds on a mesh, each device taking its own part."""
    host = np.asarray(array)
    sharding = NamedSharding(mesh, PartitionSpec(*axes))
    return jax.make_array_from_callback(host.shape, sharding, lambda part: np.array(host[part]))


class Shards:
    """A packed truth table on one device or on a mesh. The results are the same integers."""

    def __init__(
        self, atom_bits: np.ndarray, word_classes: np.ndarray, classes: int, mesh: Mesh | None
    ) -> None:
        self._classes, self._mesh = classes, mesh
        self._step = int(np.clip(2**18 // len(word_classes), 1, 4)) if on_cpu() else block_rows()
        # Collectives that two threads start at once can wait for each other for ever.
        self._turn = threading.Lock()
        if mesh is None:
            self._bits, self._words = jax.device_put((atom_bits, word_classes))
            return
        spare = -len(word_classes) % mesh.size
        self._bits = place(np.pad(atom_bits, [(0, 0), (0, spare)]), mesh, None, AXIS)
        self._words = place(np.pad(word_classes, (0, spare)), mesh, AXIS)

    def _map(
        self, function: Any, static: tuple[Any, ...], shared: tuple[Any, ...], rules: np.ndarray
    ) -> Any:
        if self._mesh is None:
            return map_steps(function, (None, *static), shared, rules, self._step)

        def run(block: np.ndarray) -> np.ndarray:
            with self._turn:
                return np.asarray(function(self._mesh, *static, *shared, block))

        return map_blocks(run, rules, block_rows())

    def counts(self, rules: np.ndarray) -> np.ndarray:
        """Each rule's rows by class."""
        return self._map(_counts, (self._classes,), (self._bits, self._words), rules)

    def lean(self, rules: np.ndarray) -> np.ndarray:
        """The rules without the atoms that remove no row."""
        return self._map(_lean, (), (self._bits,), rules)


@functools.partial(jax.jit, static_argnums=(0, 1))
def _counts(mesh: Mesh | None, classes: int, atom_bits: Any, words: Any, rules: Any) -> jax.Array:
    if mesh is None:
        return count_by_class(atom_bits, rules, words, classes)

    def count(*parts: Any) -> jax.Array:
        return jax.lax.psum(count_by_class(*parts, classes=classes), AXIS)

    specs = _BY_WORDS, _WHOLE, PartitionSpec(AXIS)
    return jax.shard_map(count, mesh=mesh, in_specs=specs, out_specs=_WHOLE)(
        atom_bits, rules, words
    )


@functools.partial(jax.jit, static_argnums=0)
def _lean(mesh: Mesh | None, *arrays: Any) -> jax.Array:
    if mesh is None:
        return make_lean(*arrays)
    lean = functools.partial(make_lean, axis_name=AXIS)
    return jax.shard_map(lean, mesh=mesh, in_specs=(_BY_WORDS, _WHOLE), out_specs=_WHOLE)(*arrays)
