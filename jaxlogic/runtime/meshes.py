"""The devices that share a fit's batches and a model's truth table."""

from collections.abc import Sequence

import jax
import numpy as np
from jax.sharding import AxisType, Mesh, NamedSharding, PartitionSpec
from jax.typing import ArrayLike

AXIS = "rows"


def make_mesh(devices: Sequence[jax.Device], wanted: int | str) -> Mesh | None:
    """A mesh of the first `wanted` devices, or of "all"; None if that is a single one."""
    chosen = devices[: wanted if isinstance(wanted, int) else None]
    if len(chosen) == 1:
        return None
    return Mesh(np.array(chosen), (AXIS,), axis_types=(AxisType.Explicit,))


def place(array: ArrayLike, mesh: Mesh | None, *axes: str | None) -> jax.Array:
    """Puts an array that every host holds on a mesh, each device taking its own part."""
    if mesh is None:
        return jax.device_put(array)
    host = np.asarray(array)
    sharding = NamedSharding(mesh, PartitionSpec(*axes))
    return jax.make_array_from_callback(host.shape, sharding, lambda part: np.array(host[part]))
