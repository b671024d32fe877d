"""Trains a model: python train.py [--config configs/NAME.yaml] [key=value ...]"""

import argparse
from pathlib import Path

from jaxlogic.cli import guarded
from jaxlogic.cli.commands import run_training
from jaxlogic.config.changes import parse_overrides


def main() -> None:
    parser = argparse.ArgumentParser(
        description="Train a model; by default on Adult, into runs/adult."
    )
    parser.add_argument("--config", type=Path, help="a YAML file of settings")
    parser.add_argument("changes", nargs="*", metavar="key=value", help="see docs/settings.md")
    parser.add_argument("--resume", action="store_true", help="go on from the last checkpoint")
    arguments = parser.parse_intermixed_args()
    resume = {"resume": True} if arguments.resume else {}
    run_training(arguments.config, parse_overrides(arguments.changes) | resume)


if __name__ == "__main__":
    guarded(main)
