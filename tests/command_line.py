"""Runs the command line in this process."""

import contextlib
import io
import sys
from typing import NamedTuple
from unittest import mock

from jaxlogic.cli import main


class Result(NamedTuple):
    code: int
    out: str
    err: str


def jaxlogic(*words, code=0):
    out, err, exit_code = io.StringIO(), io.StringIO(), 0
    with (
        mock.patch.object(sys, "argv", ["jaxlogic", *map(str, words)]),
        contextlib.redirect_stdout(out),
        contextlib.redirect_stderr(err),
    ):
        try:
            main()
        except SystemExit as stop:
            exit_code = stop.code
    assert exit_code == code, err.getvalue()
    return Result(exit_code, out.getvalue(), err.getvalue())
