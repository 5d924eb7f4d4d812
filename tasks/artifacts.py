"""What a run shows in Prefect's UI."""

import base64
import json
import re
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from contextvars import copy_context
from dataclasses import dataclass
from typing import Any
from uuid import UUID

import httpx
from prefect.client.orchestration import get_client
from prefect.client.schemas.actions import ArtifactCreate, ArtifactUpdate
from prefect.logging import get_logger, get_run_logger
from prefect.runtime import flow_run, task_run

from tokengraft import progress
from tokengraft.errors import BasesFailedError
from tokengraft.measure.quality import Checked
from tokengraft.report import drawing, plots, quality, summary, tables, trim
from tokengraft.report.models import Report
from tokengraft.report.tables import Table

_UPDATE_SECONDS = 2
_COLUMNS = 4  # as many as the UI shows in a window of 1280 px
_MARKUP = re.compile(r"[\\`*\[\]&|~@#]|<(?!\d)|^>|\b_|_\b|://|(?i:www)\.")


@contextmanager
def _dispensable() -> Iterator[None]:
    """The result is in its folder, so a server that will not take an artifact is no reason to fail."""
    try:
        yield
    except (httpx.HTTPError, RuntimeError) as error:  # the second, once the flow has closed its client
        get_logger("tokengraft").warning("An artifact was not posted (%s).", type(error).__name__)


def _literal(text: str) -> str:
    """Markdown that shows this text as it is. The older UI reads table cells as Markdown too."""

    def quoted(found: re.Match[str]) -> str:
        word = found[0]
        if found["command"] or not _MARKUP.search(word):
            return word
        # Unlike backslashes, a code span also keeps an address from becoming a link.
        longest = max(map(len, re.findall("`+", word)), default=0)
        fence, pad = "`" * (longest + 1), " " * bool(longest)
        return f"{fence}{pad}{word}{pad}{fence}"

    return re.sub(rf"(?P<command>{summary.COMMAND})|\S+", quoted, summary.legible(text))


def _post(kind: str, key: str, description: str, data: Any) -> UUID | None:
    key = "-".join(re.findall("[a-z0-9]+", key.lower()))
    artifact = ArtifactCreate(type=kind, key=key, description=_literal(description), data=data, flow_run_id=flow_run.id)
    with _dispensable():
        return get_client(sync_client=True).create_artifact(artifact).id
    return None


def _post_table(key: str, description: str, table: Table) -> None:
    if table.rows:
        rows = [dict(zip(table.header, map(_literal, row), strict=True)) for row in table.rows]
        _post("table", key, description, json.dumps(rows))


def post_report(report: Report) -> None:
    name = report.name
    headline, *lines = map(_literal, summary.summary_lines(report))
    blocks = [headline, "\n".join(f"- {line}" for line in lines)]
    if checks := report.checks:
        blocks += ["#### Checks that passed", "\n".join(f"- {_literal(check)}" for check in checks)]
    _post("markdown", f"summary {name}", f"Summary of {name}", "\n\n".join(blocks))
    _post_table(f"fertility {name}", f"Fertility of {name}", tables.fertility(report))
    _post_table(f"parts {name}", f"Each part of the test text, for {name}", tables.parts(report))
    if report.quality:
        _post_table(f"model {name}", f"The model of {name} beside its base", _narrowed(quality.table(report.quality)))
    if report.trim:
        _post_table(f"sizes {name}", f"Tokens against size in {name}", trim.sizes(report.trim))
    about = f"What other languages pay in {name}, on model-written samples unless a row names its text"
    _post_table(f"costs {name}", about, tables.costs(report))
    _post_table(f"scripts {name}", f"Pieces by script in {name}", tables.scripts(report))
    # Under an artifact of the image type, the UI prints its whole address.
    if images := list(map(_image, plots.plots(report).values())):
        _post("markdown", f"plots {name}", f"Plots of {name}", "\n\n".join(images))


def _narrowed(table: Table) -> Table:
    return Table(table.header[:_COLUMNS], [row[:_COLUMNS] for row in table.rows])


def _image(plot: drawing.Plot) -> str:
    return f"![{plot.title}](data:image/svg+xml;base64,{base64.b64encode(drawing.image(plot).encode()).decode()})"


def post_comparison(reports: Sequence[Report], failures: Mapping[str, str]) -> None:
    """The causes of failure go in the description, which wraps. A table's cell is cut off."""
    narrow = _narrowed(summary.comparison(reports, failures))
    causes = "".join(f" {name} failed: {cause}" for name, cause in failures.items())
    _post_table("comparison", f"The bases side by side.{causes}", narrow)


def curve_artifacts() -> AbstractContextManager[None]:
    """Log each point of a training, and keep a plot of them all up to date."""
    posted: dict[str, UUID | None] = {}

    def display(measure: str, curve: Sequence[Checked]) -> None:
        get_run_logger().info(quality.point(measure, curve[-1]))
        if not (plot := quality.curve_plot(measure, curve)):
            return
        name = task_run.name or "distill"
        if artifact := posted.get(name):
            with _dispensable():
                get_client(sync_client=True).update_artifact(artifact, ArtifactUpdate(data=_image(plot)))
        else:
            posted[name] = _post("markdown", f"loss {name}", f"The loss curve of {name}", _image(plot))

    return progress.showing_curves(display)


@dataclass(eq=False)
class _Work:
    label: str
    total: float | None
    done: float = 0

    @property
    def percent(self) -> float:
        return float(min(99, 100 * self.done // self.total)) if self.total else 0.0


@contextmanager
def progress_artifacts() -> Iterator[None]:
    """Show the latest piece of work in one artifact. A thread of its own posts it, so the work never waits."""
    active: list[_Work] = []
    ended, last = threading.Event(), (100.0, "Finished")
    broken: dict[BaseException, _Work] = {}  # the innermost work that each error ended

    @contextmanager
    def display(label: str, total: float | None) -> Iterator[progress.Advance]:
        def advance(amount: float) -> None:
            work.done += amount

        active.append(work := _Work(label, total))
        try:
            yield advance
        except BaseException as error:
            broken.setdefault(error, work)
            raise
        finally:
            active.remove(work)

    def follow() -> None:
        shown = (0.0, "Starting")
        artifact = _post("progress", "progress", shown[1], shown[0])
        over = False
        while artifact and not over:
            over = ended.wait(_UPDATE_SECONDS)
            now = last if over else next(((work.percent, work.label) for work in active[-1:]), shown)
            if now != shown:
                with _dispensable():
                    update = ArtifactUpdate(data=now[0], description=_literal(now[1]))
                    get_client(sync_client=True).update_artifact(artifact, update)
                shown = now

    follower = threading.Thread(target=copy_context().run, args=[follow], daemon=True)
    follower.start()
    try:
        with progress.showing(display):
            yield
    except BasesFailedError as error:
        count = str(error).splitlines()[0]
        last = (0.0, f"Stopped: {count}") if error.result is None else (100.0, f"Finished, but {count}")
        raise
    except BaseException as error:
        # Work that had ended well before the error is not to be blamed.
        work = broken.get(error) or next(iter(active[-1:]), None)
        last = (work.percent, f"Stopped: {work.label}") if work else (0.0, "Stopped: the run's logs say why")
        raise
    finally:
        ended.set()
        follower.join(10 if last[0] == 100 else 2)
