"""What a fit shows while it runs: bars in a terminal, lines in a redirected log, and `metrics.jsonl`."""

import contextlib
import json
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from datetime import timedelta
from pathlib import Path

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn
from rich.table import Column

from jaxlogic.files.atomic import not_written

METRICS = "metrics.jsonl"
LOG_SECONDS = 20.0  # A redirected log gets a line this often, and the metrics twice as often.


class RunLog:
    """Reports the progress of one run.

    Args:
        verbose: Whether to show it on standard error.
        path: The file that gets the metrics as JSON Lines, if any.
        appends: Whether to keep that file's earlier lines, as a resumed run does.
    """

    def __init__(
        self, verbose: bool = False, path: Path | None = None, appends: bool = False
    ) -> None:
        self.path, self._mode = path, "a" if appends else "w"
        self._console = Console(stderr=True, quiet=not verbose, soft_wrap=True, highlight=False)
        self.status, self._start, self._is_beating = "reading the rows", time.monotonic(), False

    @property
    def seconds(self) -> float:
        """The time since the run began."""
        return time.monotonic() - self._start

    @property
    def has_lines(self) -> bool:
        """Whether the file of metrics has lines of this run."""
        return self._mode == "a" and self.path is not None and self.path.is_file()

    def say(self, text: str) -> None:
        """Shows one line."""
        self._console.print(text, markup=False)

    def record(self, line: Mapping[str, object]) -> None:
        """Adds a line to the file of metrics."""
        if self.path is None:
            return
        try:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            with self.path.open(self._mode, encoding="utf-8") as file:
                print(json.dumps({**line, "seconds": round(self.seconds, 1)}), file=file)
        except OSError as error:
            raise not_written(self.path, error) from error
        self._mode = "a"

    @contextlib.contextmanager
    def heartbeat(self) -> Iterator[None]:
        """Within this block, a log that cannot show bars gets the `status` every `LOG_SECONDS`."""
        if (
            self._is_beating
            or self._console.quiet
            or self._console.is_interactive
            or self._console.is_jupyter
        ):
            yield
            return
        is_over = threading.Event()

        def beat() -> None:
            while not is_over.wait(LOG_SECONDS):
                self.say(f"{timedelta(seconds=round(self.seconds))} {self.status}")

        self._is_beating = True
        threading.Thread(target=beat, name="jaxlogic log", daemon=True).start()
        try:
            yield
        finally:
            self._is_beating = False
            is_over.set()

    @contextlib.contextmanager
    def bar(self, name: str, total: int, done: int = 0) -> Iterator[Callable[[float, str], None]]:
        """Shows a bar. Yields a function that sets how much is done, and a remark."""
        columns = (
            TextColumn("{task.description:<12}"),
            BarColumn(16),
            MofNCompleteColumn(),
            TimeElapsedColumn(Column(min_width=7, no_wrap=True)),
            TextColumn("{task.fields[remark]}", markup=False, table_column=Column()),
        )
        bar = Progress(*columns, console=self._console)
        task, self.status = bar.add_task(name, total=total, completed=done, remark=""), name

        def show(completed: float, remark: str) -> None:
            self.status = f"{name}: {remark}"
            bar.update(task, completed=completed, remark=remark)

        with contextlib.nullcontext() if self._console.quiet else bar:
            yield show
            steps = max(bar.tasks[0].completed, 1)  # A stage that stops early is still complete.
            bar.update(task, total=steps, completed=steps)
        self.status = f"finishing the stage {name!r}"


def is_run_log(path: Path) -> bool:
    """Whether a `RunLog` wrote this file. Other programs also call their logs `metrics.jsonl`."""
    with path.open("rb") as file:
        first = file.readline(4096)
    return not first or (first.startswith(b'{"stage": ') and b'"examples_per_second"' in first)
