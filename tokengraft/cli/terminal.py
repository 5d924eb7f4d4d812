"""What commands print: results on standard output, progress on standard error."""

import json
import sys
import threading
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn
from rich.table import Table
from rich.text import Text

from tokengraft import progress


def visible(text: str) -> str:
    """Users' text with its control characters spelled out, so that it cannot steer the terminal."""
    return "".join(ascii(char)[1:-1] if unicodedata.category(char) == "Cc" else char for char in text)


def print_json(value: Any) -> None:
    print(json.dumps(value, ensure_ascii=False, indent=2))


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    table = Table(*header, box=None, pad_edge=False)
    for column in table.columns:
        column.overflow = "fold"
    for row in rows:
        table.add_row(*(Text(visible(str(cell))) for cell in row))
    Console(width=None if sys.stdout.isatty() else 200).print(table)


@contextmanager
def showing_progress() -> Iterator[None]:
    """Bars on a terminal. In a log, one line for each piece of work that lasts over a second."""
    columns = (TextColumn("{task.description}", markup=False), BarColumn(), TaskProgressColumn(), TimeElapsedColumn())
    bars = Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False)
    lock = threading.Lock()

    @contextmanager
    def as_bar(label: str, total: float | None) -> Iterator[progress.Advance]:
        with lock:
            bar = bars.add_task(visible(label), total=total)
            bars.start()
        try:
            yield lambda amount: bars.advance(bar, amount)
        finally:
            with lock:
                bars.remove_task(bar)
                if not bars.tasks:
                    bars.stop()

    @contextmanager
    def as_line(label: str, _total: float | None) -> Iterator[progress.Advance]:
        timer = threading.Timer(1, sys.stderr.write, [f"{visible(label)}...\n"])
        timer.start()
        try:
            yield lambda _amount: None
        finally:
            timer.cancel()

    def as_point(measure: str, curve: Sequence[Any]) -> None:
        from tokengraft.report.quality import point

        bars.console.print(point(measure, curve[-1]), markup=False, highlight=False, soft_wrap=True)

    with progress.showing(as_bar if sys.stderr.isatty() else as_line), progress.showing_curves(as_point):
        yield
