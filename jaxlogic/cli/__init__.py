"""The command line. Commands parse, call the library and print; heavy imports wait until needed."""

import contextlib
import io
import os
import sys
import warnings
from collections.abc import Callable
from pathlib import Path

from jaxlogic.errors import DataWarning, InputError

CACHE_BYTES = 256_000_000


def _show_warning(
    message: Warning | str, category: type[Warning], *where: object, **more: object
) -> None:
    from jaxlogic.cli.display import note

    note(str(message) if issubclass(category, DataWarning) else f"{category.__name__}: {message}")


def _enable_compilation_cache() -> None:
    """Turns on JAX's compilation cache, with a size limit, unless the user has configured one.

    Changing the environment is safe here, because the command line owns the whole process.
    """
    folder = Path(
        os.getenv("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "jaxlogic", "programs"
    )
    with contextlib.suppress(OSError):
        if "JAX_COMPILATION_CACHE_DIR" not in os.environ:
            folder.mkdir(parents=True, exist_ok=True)
            if os.access(folder, os.W_OK):
                os.environ["JAX_COMPILATION_CACHE_DIR"] = str(folder)
                os.environ.setdefault("JAX_COMPILATION_CACHE_MAX_SIZE", str(CACHE_BYTES))
                os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0.1")


def guarded(command: Callable[[], object]) -> None:
    """Runs a command, and prints errors that the user can fix as a message without a traceback."""
    _enable_compilation_cache()
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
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
        from jaxlogic.cli.display import complain

        complain(
            error.strerror
            if isinstance(error, OSError) and error.strerror and not error.filename
            else str(error)
        )
        sys.exit(2)


def main() -> None:
    """The `jaxlogic` program."""
    from jaxlogic.cli.program import app

    guarded(app)
