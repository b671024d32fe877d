"""The command line. Commands parse, call the library and print; heavy imports wait until needed."""

import io
import os
import sys
import warnings
from collections.abc import Callable

from jaxlogic.errors import DataWarning, InputError


def _show_warning(
    message: Warning | str, category: type[Warning], *where: object, **more: object
) -> None:
    from jaxlogic.cli.terminal import note

    note(str(message) if issubclass(category, DataWarning) else f"{category.__name__}: {message}")


def guarded(command: Callable[[], object]) -> None:
    """Runs a command, and prints errors that the user can fix as a message without a traceback."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    # JAX reads these as it is imported, and keeps its compiled programs there.
    if "jax" not in sys.modules:
        # JAX can limit a folder's size only if all its writers do, so the user's own folder gets no limit.
        if "JAX_COMPILATION_CACHE_DIR" not in os.environ:
            caches = os.getenv("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
            os.environ["JAX_COMPILATION_CACHE_DIR"] = os.path.join(caches, "jaxlogic", "programs")
            os.environ.setdefault("JAX_COMPILATION_CACHE_MAX_SIZE", str(256 * 10**6))
        os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("always", DataWarning)
            warnings.showwarning = _show_warning
            command()
    except BrokenPipeError:  # The reader, such as `head`, has seen enough.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except KeyboardInterrupt:
        sys.exit(130)
    except (InputError, OSError) as error:
        from jaxlogic.cli.terminal import say

        is_plain = isinstance(error, OSError) and error.strerror and not error.filename
        say(f"Error: {error.strerror if is_plain else error}", aside=True, style="red")  # type: ignore[union-attr]
        sys.exit(2)


def main() -> None:
    """The `jaxlogic` program."""
    from jaxlogic.cli.program import app

    guarded(app)
