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
    from jaxlogic.cli.display import note

    note(str(message) if issubclass(category, DataWarning) else f"{category.__name__}: {message}")


def guarded(command: Callable[[], object]) -> None:
    """Runs a command, and prints errors that the user can fix as a message without a traceback."""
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
