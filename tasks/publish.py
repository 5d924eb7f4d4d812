"""The tasks that look at an output or write it. They run every time."""

from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Any, Protocol

from tokengraft.adapt.comparison import publish_comparison
from tokengraft.model.measuring import require_quality
from tokengraft.output import ownership
from tokengraft.output.publish import open_output, publish_folder
from tokengraft.output.trainings import release_trainings
from tokengraft.report.models import Report
from tokengraft.results import publish as publishing
from tokengraft.storage.store import Artifacts, Store
from tokengraft.tasks.artifacts import post_report
from tokengraft.tasks.caching import uncached
from tokengraft.tasks.run import current_run, require_not_cancelled


class Result(Protocol):
    """What a job's stages found."""

    def files(self) -> Artifacts: ...

    def report(self) -> Report: ...


def announce(written: dict[str, Any], started: datetime, *, cached: bool) -> None:
    """Show a published report in the Prefect run, and list it among the run's stages."""
    post_report(Report(**written))
    if run := current_run.get(None):
        run.record("publish", written["name"], started, cached=cached)


def _publish(store: Store, name: str, output: str, result: Result, protected: Sequence[str] = ()) -> dict[str, Any]:
    """Write the result with its report, unless the folder holds it already, and return the report."""
    started, report = datetime.now(UTC), result.report()
    require_quality(report.quality, report.settings.get("max_model_loss"))
    require_not_cancelled()
    written, was_there = publishing.publish(store, output, result.files(), report, protected)
    release_trainings(store, result.files())
    announce(written, started, cached=was_there)
    return written


def _check_output(output: str, protected: Sequence[str] = ()) -> None:
    """Refuse an output that is not ours to write, before any work."""
    open_output(output, protected)


def _claim_output(output: str) -> None:
    """Mark the folder above several bases' results as ours, so that a run that is killed can be run again."""
    if not ownership.read_report(output):
        publish_folder(output, {}, {"kind": "comparison", "incomplete": True})


check_output = uncached(_check_output, "check output")
claim_output = uncached(_claim_output, "claim output")
publish = uncached(_publish, "publish", "{name}")
compare = uncached(publish_comparison, "compare")
