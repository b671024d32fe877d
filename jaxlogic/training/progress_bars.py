"""Progress bars for the stages of a fit."""

import contextlib
from collections.abc import Callable, Iterator

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn


@contextlib.contextmanager
def progress_bar(
    name: str, total: int, visible: bool, done: int = 0
) -> Iterator[Callable[[str], None]]:
    """Shows a bar on standard error. Yields a function that advances it and sets its remark."""
    if not visible:
        yield lambda remark: None
        return
    columns = (
        TextColumn("{task.description:<18}"),
        BarColumn(24),
        MofNCompleteColumn(),
        TimeElapsedColumn(),
        TextColumn("{task.fields[remark]}", markup=False),
    )
    with Progress(*columns, console=Console(stderr=True)) as bar:
        task = bar.add_task(name, total=total, completed=done, remark="")
        yield lambda remark: bar.update(task, advance=1, remark=remark)
        steps = max(bar.tasks[0].completed, 1)  # A stage that stops early is still complete.
        bar.update(task, total=steps, completed=steps)
