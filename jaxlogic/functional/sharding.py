"""Lets the kernels take arrays that are sharded over explicit axes, as `jax.make_mesh` gives."""

from collections.abc import Callable
from typing import TypeVar

import jax
from jax.sharding import AbstractMesh, NamedSharding, PartitionSpec
from jaxtyping import Array, PyTree

Axes = tuple[str, ...]
Result = TypeVar("Result")


def explicit_mesh(*trees: PyTree) -> AbstractMesh | None:
    """The mesh of the first array that lies on explicit axes, if there is one."""
    meshes = (jax.typeof(leaf).sharding.mesh for leaf in jax.tree.leaves(trees))
    return next((mesh for mesh in meshes if mesh.explicit_axes), None)


def _split_over(array: Array, axis: int) -> Axes:
    names = jax.typeof(array).sharding.spec[axis]
    return (names,) if isinstance(names, str) else names or ()


def over_shards(
    function: Callable[[Array, Array, Array, Axes], Array],
    atom_bits: Array,
    rules: Array,
    word_classes: Array,
) -> Array:
    """Runs `function(atom_bits, rules, word_classes, word_axes)` on each device's own part.

    The function sums its counts over `word_axes`, and returns one line for each rule. The result
    is split as the rules are. If words and rules are split over the same axis, every
    device gets all the rules.
    """
    mesh = explicit_mesh(atom_bits, rules, word_classes)
    if mesh is None:
        return function(atom_bits, rules, word_classes, ())
    by_words = _split_over(atom_bits, 1)
    by_rules = tuple(name for name in _split_over(rules, 0) if name not in by_words)
    specs = (
        PartitionSpec(None, by_words or None),
        PartitionSpec(by_rules or None, None),
        PartitionSpec(by_words or None),
    )
    with jax.sharding.use_abstract_mesh(mesh):
        arrays = jax.sharding.reshard((atom_bits, rules, word_classes), specs)
        return jax.shard_map(
            lambda bits, some, classes: function(bits, some, classes, by_words),
            in_specs=specs,
            out_specs=specs[1],
            axis_names=set(mesh.explicit_axes),
            check_vma=False,
        )(*arrays)


def with_automatic_axes(function: Callable[..., Result], *arguments: PyTree) -> Result:
    """Calls `function`, leaving any explicit axes to the compiler. The result is replicated."""
    mesh = explicit_mesh(*arguments)
    if mesh is None:
        return function(*arguments)
    with jax.sharding.use_abstract_mesh(mesh):
        whole = NamedSharding(mesh, PartitionSpec())
        automatic = jax.sharding.auto_axes(function, axes=mesh.explicit_axes, out_sharding=whole)
        return automatic(*arguments)


def over_rows(function: Callable[[PyTree, PyTree], Result], shared: PyTree, rows: PyTree) -> Result:
    """Runs `function(shared, rows)` on each device's own rows. The result is split as they are."""
    mesh = explicit_mesh(shared, rows)
    if mesh is None:
        return function(shared, rows)
    specs = PartitionSpec(), PartitionSpec(_split_over(jax.tree.leaves(rows)[0], 0) or None)
    with jax.sharding.use_abstract_mesh(mesh):
        shared, rows = jax.sharding.reshard(shared, specs[0]), jax.sharding.reshard(rows, specs[1])
        return jax.shard_map(
            function,
            in_specs=specs,
            out_specs=specs[1],
            axis_names=set(mesh.explicit_axes),
            check_vma=False,
        )(shared, rows)
