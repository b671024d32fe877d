"""Checks the arguments of the public kernels against their annotations, before any tracing."""

import functools
import inspect
import typing
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

import jax
import numpy as np
from jaxtyping import AbstractArray, Shaped, jaxtyped

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")
_DTYPES = {
    "Bool": "Booleans",
    "Float": "floats",
    "Int": "signed integers",
    "Integer": "integers",
    "Real": "numbers",
    "UInt32": "uint32 words, as pack_truth makes them",
}


def as_array(value: object) -> Any:
    """An array as it is, and a number or a nested list as a NumPy array."""
    if isinstance(value, jax.Array | np.ndarray | jax.ShapeDtypeStruct):
        return value
    return np.asarray(value)


def _array_hint(annotation: object) -> type[AbstractArray] | None:
    """The jaxtyping type in an annotation, which may be optional; None if there is none."""
    options = (annotation, *typing.get_args(annotation))
    arrays = [o for o in options if inspect.isclass(o) and issubclass(o, AbstractArray)]
    return arrays[0] if arrays and arrays[0].dtype.__name__ != "Key" else None


def _check(owner: str, arrays: dict[str, Any], hints: dict[str, Any]) -> None:
    with jaxtyped("context"):
        for name, value in arrays.items():
            kind, axes = hints[name].dtype, hints[name].dim_str
            if not isinstance(value, kind[Any, "..."]) or value.dtype.kind in "OUS":
                wanted = _DTYPES.get(kind.__name__, "numbers")
                raise TypeError(f"{owner}: {name} must hold {wanted}, but has dtype {value.dtype}.")
            if not isinstance(value, Shaped[Any, axes]):  # type: ignore[arg-type]
                given = ", ".join(f"{other} {array.shape}" for other, array in arrays.items())
                raise ValueError(
                    f"{owner}: {name} must have the shape [{', '.join(axes.split())}], and axes of "
                    f"one name must agree between arguments. The shapes given are: {given}."
                )


def kernel(
    *static: str,
) -> Callable[[Callable[Arguments, Result]], Callable[Arguments, Result]]:
    """Like `jax.jit` with these static arguments, but refuses a wrong shape or dtype by name.

    The check comes before `jit`, which would silently cut 64-bit words in half.
    """

    def decorate(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
        signature = inspect.signature(function)
        jitted = jax.jit(function, static_argnames=static)
        hints = {
            name: hint
            for name, parameter in signature.parameters.items()
            if (hint := _array_hint(parameter.annotation))
        }

        @functools.wraps(function)
        def checked(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
            call = signature.bind(*args, **kwargs)
            arrays = {
                name: as_array(value)
                for name, value in call.arguments.items()
                if name in hints and value is not None
            }
            _check(function.__name__, arrays, hints)
            call.arguments.update(arrays)
            return jitted(*call.args, **call.kwargs)

        for name in ("lower", "trace", "eval_shape", "clear_cache"):
            setattr(checked, name, getattr(jitted, name))
        return checked

    return decorate
