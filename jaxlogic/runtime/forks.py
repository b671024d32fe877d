"""Raises an error in a forked process, where JAX would hang because its threads are gone."""

import os
import sys

_was_used = _had_started = _is_forked = False


def _jax_has_started() -> bool:
    """Asks JAX's private API. If that is missing, reports whether this library has used JAX."""
    ask = getattr(sys.modules.get("jax._src.xla_bridge"), "backends_are_initialized", None)
    return _was_used if ask is None else ask()


def _before() -> None:
    global _had_started
    _had_started = _jax_has_started()


def _in_child() -> None:
    global _is_forked
    _is_forked = _had_started


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before, after_in_child=_in_child)


def check_process() -> None:
    """Raises if this process is a fork of one in which JAX had started. Call it before using JAX."""
    global _was_used
    _was_used = True
    if _is_forked:
        raise RuntimeError(
            "This process was forked after JAX had started, and JAX cannot run in it. With "
            "multiprocessing, use get_context('spawn'). With gunicorn or Celery, load the model in "
            "each worker, and not before they fork (no --preload)."
        )
