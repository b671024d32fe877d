"""Evaluates a run on the rows that it held out: python eval.py RUN [--json]"""

import sys

from jaxlogic.cli import guarded
from jaxlogic.cli.program import app

if __name__ == "__main__":
    guarded(lambda: app(["eval", *sys.argv[1:]]))
