"""The command line. Commands parse, call the library and print; heavy imports wait until needed."""

import io
import os
import sys
from collections.abc import Callable

from jaxlogic.errors import InputError


def guarded(command: Callable[[], object]) -> None:
    """Runs a command, and turns what the user can mend into a message without a traceback."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    try:
        command()
    except BrokenPipeError:  # The reader, such as `head`, has seen enough.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except (InputError, OSError) as error:
        from jaxlogic.cli.display import complain

        complain(str(error))
        sys.exit(2)


def main() -> None:
    """The `jaxlogic` program."""
    from jaxlogic.cli.commands import app

    guarded(app)
