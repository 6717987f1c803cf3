"""Progress bars for commands that read the whole log."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager

from ..audit.log import OnProgress
from .output import console


@contextmanager
def progress_bars(hidden: bool = False) -> Iterator[OnProgress | None]:
    """One bar for each stage, on standard error, and only where that is a terminal."""
    if hidden or not sys.stderr.isatty():
        yield None
        return
    from rich import progress

    columns = (*progress.Progress.get_default_columns(), progress.MofNCompleteColumn())
    stages: dict[str, progress.TaskID] = {}
    with progress.Progress(*columns, console=console(stderr=True), transient=True, redirect_stdout=False) as bars:

        def advance(stage: str, done: int, total: int) -> None:
            if stage not in stages:
                stages[stage] = bars.add_task(stage)
            bars.update(stages[stage], completed=done, total=total)

        yield advance
