"""Progress on standard error: a bar on a terminal, plain lines in a log."""

import sys
from collections.abc import Iterator
from contextlib import suppress

from crgnn.training.position import Epoch

_LOG_LINES = 10


def with_progress(epochs: Iterator[Epoch], total: int) -> Iterator[Epoch]:
    if sys.stderr is None:  # The process began with it closed.
        return epochs
    return (_with_bar if sys.stderr.isatty() else _with_log_lines)(epochs, total)


def _with_log_lines(epochs: Iterator[Epoch], total: int) -> Iterator[Epoch]:
    for epoch in epochs:
        if epoch.number == 1 or epoch.number % max(1, total // _LOG_LINES) == 0:
            with suppress(OSError):  # Its reader may have left, as `head` does.
                print(f"epoch {epoch.number}/{total}: loss {epoch.loss:.4f}", file=sys.stderr)
        yield epoch


def _with_bar(epochs: Iterator[Epoch], total: int) -> Iterator[Epoch]:
    from rich import progress
    from rich.console import Console

    columns = (
        "training",
        progress.BarColumn(),
        progress.MofNCompleteColumn(),
        "{task.description}",
        progress.TimeElapsedColumn(),
    )
    with progress.Progress(*columns, console=Console(stderr=True), redirect_stdout=False) as bar:
        task = bar.add_task("", total=total)
        for epoch in epochs:
            bar.update(task, completed=epoch.number, description=f"loss {epoch.loss:.4f}")
            yield epoch
