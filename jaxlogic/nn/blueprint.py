"""From a network's frozen description to its weights, and back to a module inside `jax.jit`."""

import functools
from collections.abc import Mapping
from typing import Any, NamedTuple, Protocol

import jax
import numpy as np
from flax import nnx
from flax.traverse_util import flatten_dict, unflatten_dict

Weights = dict[str, Any]  # Arrays under paths such as "layers/0/kernel".


class Blueprint(Protocol):
    """A hashable description of a network. Equal blueprints share their compiled programs."""

    def __hash__(self) -> int: ...

    def build(self, rngs: nnx.Rngs) -> Any:
        """Makes the module."""


class Constant(nnx.Variable):
    """An array that is saved with the weights, but that no optimiser touches."""


class Plain:
    """A dataclass that pickles its fields alone, and not what it has cached or put on a device."""

    def __getstate__(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self.__dataclass_fields__}  # type: ignore[attr-defined]


class Layout(NamedTuple):
    """A network without its values."""

    graph: Any
    paths: dict[str, tuple[Any, ...]]
    shapes: dict[str, tuple[int, ...]]
    trainable: frozenset[str]


def _flat(state: nnx.State) -> dict[tuple[Any, ...], Any]:
    return flatten_dict(nnx.to_pure_dict(state))


def _name(path: tuple[Any, ...]) -> str:
    return "/".join(map(str, path))


@functools.lru_cache(maxsize=128)
def layout(blueprint: Blueprint) -> Layout:
    """The names and shapes of a network's weights."""
    module = nnx.eval_shape(lambda: blueprint.build(nnx.Rngs(0)))
    graph, state = nnx.split(module)
    return Layout(
        graph,
        {_name(path): path for path in _flat(state)},
        {_name(path): value.shape for path, value in _flat(state).items()},
        frozenset(map(_name, _flat(nnx.state(module, nnx.Param)))),
    )


def weights_of(module: nnx.Module) -> Weights:
    """A module's own values, under the names that `assemble` expects."""
    return {_name(path): np.asarray(value) for path, value in _flat(nnx.state(module)).items()}


def assemble(blueprint: Blueprint, weights: Mapping[str, Any]) -> Any:
    """The module with these weights."""
    graph, paths, _, _ = layout(blueprint)
    return nnx.merge(graph, unflatten_dict({path: weights[name] for name, path in paths.items()}))


def initial_weights(
    blueprint: Blueprint, rng: np.random.Generator, given: Weights | None = None
) -> Weights:
    """Draws first weights by Flax's naming: LeCun kernels, small embeddings, unit scales, zeros.

    Weights that are `given` are kept. The others are drawn in NumPy,
    as compiling JAX's initialisers takes longer than a small fit.
    """
    weights = dict(given or {})
    for name, shape in layout(blueprint).shapes.items():
        if name in weights:
            continue
        role = name.rpartition("/")[2]
        if role in ("kernel", "embedding"):
            fan_in = np.prod(shape[-2:-1] if "/stack/" in f"/{name}" else shape[:-1])
            spread = fan_in**-0.5 if role == "kernel" else 0.02
            weights[name] = rng.standard_normal(shape, np.float32) * np.float32(spread)
        else:
            weights[name] = np.full(shape, role == "scale", np.float32)
    return weights


def dropout(key: jax.Array | None, values: jax.Array, rate: float) -> jax.Array:
    """Inverted dropout; the identity where there is no key."""
    if key is None or not rate:
        return values
    return values * (jax.random.bernoulli(key, 1 - rate, values.shape) / (1 - rate)).astype(
        values.dtype
    )


def fold(key: jax.Array | None, number: int) -> jax.Array | None:
    """A key of its own for each layer, or none in prediction."""
    return None if key is None else jax.random.fold_in(key, number)


def prefixed(prefix: str, weights: Mapping[str, Any]) -> Weights:
    """The weights as part of a larger set."""
    return {f"{prefix}/{name}": value for name, value in weights.items()}


def under(prefix: str, weights: Mapping[str, Any]) -> Weights:
    """Undoes `prefixed`."""
    start = f"{prefix}/"
    return {name.removeprefix(start): v for name, v in weights.items() if name.startswith(start)}
