"""From a network's frozen configuration to its weights, and back to a module inside `jax.jit`."""

import functools
from collections.abc import Mapping
from typing import Any, Literal, NamedTuple, Protocol, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from flax.traverse_util import flatten_dict, unflatten_dict

Weights = dict[str, Any]  # NumPy or JAX arrays, under paths such as "layers/0/kernel".
Value = TypeVar("Value")
Path = tuple[str | int, ...]
# Parameters that an optimiser treats alike. A module names its own in the attribute `param_group`.
# Batch statistics are not optimised, but follow those of the batches.
ParamGroup = Literal["dense", "pretrained", "terms", "statistics"]
_DENSE: ParamGroup = "dense"


class NetworkConfig(Protocol):
    """A hashable description of a network. Equal ones share their compiled programs."""

    def __hash__(self) -> int: ...

    def build(self, rngs: nnx.Rngs) -> nnx.Module:
        """Makes the module."""


class Constant(nnx.Variable):
    """An array that is saved with the weights, but that no optimiser touches."""


class WeightSpec(NamedTuple):
    """One array of a network, without its values.

    Attributes:
        shape: Its shape.
        group: Its optimiser group; None if it is not trainable.
        mean: The mean of its initial values.
        spread: The standard deviation of its initial values.
    """

    shape: tuple[int, ...]
    group: ParamGroup | None = "dense"
    mean: float = 0.0
    spread: float = 0.0


class Layout(NamedTuple):
    """A network without its values. `keys` has the shapes of any random state, which is never stored."""

    graph: nnx.GraphDef
    paths: dict[str, Path]
    specs: dict[str, WeightSpec]
    keys: dict[Path, jax.Array]


def _flat(state: nnx.State) -> dict[Path, jax.Array]:
    return flatten_dict(nnx.to_pure_dict(state))


def _name(path: Path) -> str:
    return "/".join(map(str, path))


def _spec(path: Path, shape: tuple[int, ...], owners: list[nnx.Module], learns: bool) -> WeightSpec:
    """A weight's optimiser group and initial distribution, inferred from its name in Flax.

    Kernels are LeCun normal, embeddings are small, scales are one, and all else is zero.
    """

    def declared(attribute: str, default: Value) -> Value:
        return next((getattr(m, attribute) for m in owners if hasattr(m, attribute)), default)

    spread = 0.0
    if path[-1] == "kernel":
        spread = float(np.prod(shape[declared("stacked_axes", 0) : -1])) ** -0.5
    elif path[-1] == "embedding":
        spread = declared("embedding_spread", 0.02)
    group = declared("param_group", _DENSE) if learns else None
    return WeightSpec(shape, group, float(path[-1] == "scale"), spread)


@functools.lru_cache(maxsize=128)
def layout(config: NetworkConfig) -> Layout:
    """The names, shapes and roles of a network's weights."""
    module = nnx.eval_shape(lambda: config.build(nnx.Rngs(0)))
    graph, (keys, state) = nnx.graphdef(module), nnx.state(module, nnx.RngState, ...)
    modules = dict(nnx.iter_modules(module))
    learned = _flat(nnx.state(module, nnx.Param))
    specs = {}
    for path, value in _flat(state).items():
        owners = [modules[path[:end]] for end in range(len(path)) if path[:end] in modules]
        specs[_name(path)] = _spec(path, value.shape, owners, path in learned)
    for name in statistics_of(module):
        specs[name] = specs[name]._replace(group="statistics")
    return Layout(graph, {_name(path): path for path in _flat(state)}, specs, _flat(keys))


def fits(config: NetworkConfig, weights: Weights) -> bool:
    """Whether the weights have the names and shapes of the network's."""
    wanted = {name: spec.shape for name, spec in layout(config).specs.items()}
    return {name: value.shape for name, value in weights.items()} == wanted


def weights_of(module: nnx.Module) -> Weights:
    """A module's own values, under the names that `assemble` expects."""
    state = nnx.state(module, nnx.Not(nnx.RngState))
    return {_name(path): value for path, value in _flat(state).items()}


def statistics_of(module: nnx.Module) -> Weights:
    """Those of its values that are batch statistics."""
    return {_name(path): value for path, value in _flat(nnx.state(module, nnx.BatchStat)).items()}


def assemble(config: NetworkConfig, weights: Weights) -> Any:
    """The module with these weights."""
    graph, paths, _, keys = layout(config)
    values = {path: weights[name] for name, path in paths.items()}
    values |= {path: jnp.zeros(key.shape, key.dtype) for path, key in keys.items()}
    return nnx.merge(graph, unflatten_dict(values))


def draw_weights(specs: Mapping[str, WeightSpec], rng: np.random.Generator) -> Weights:
    """Draws initial weights in NumPy. Compiling JAX's initialisers takes longer than a small fit."""
    weights = {}
    for name, spec in specs.items():
        weights[name] = np.full(spec.shape, spec.mean, np.float32)
        if spec.spread:
            weights[name] += rng.standard_normal(spec.shape, np.float32) * np.float32(spec.spread)
    return weights


def prefixed(prefix: str, weights: Mapping[str, Value]) -> dict[str, Value]:
    """The weights with `prefix/` added to each name."""
    return {f"{prefix}/{name}": value for name, value in weights.items()}


def under(prefix: str, weights: Mapping[str, Value]) -> dict[str, Value]:
    """Undoes `prefixed`."""
    start = f"{prefix}/"
    return {name.removeprefix(start): v for name, v in weights.items() if name.startswith(start)}
