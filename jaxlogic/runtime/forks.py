"""A prompt error in a forked process, where JAX would wait for ever for threads that were not copied."""

import os
import sys

_was_used = _had_started = _is_forked = False


def _jax_has_started() -> bool:
    """JAX tells this only in private. Without that function, we know of our own use alone."""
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
