"""The tasks of a retraining that look at its history and add to it."""

from datetime import UTC, datetime
from typing import Any

from tokengraft.adapt import versions
from tokengraft.adapt.result import Adaptation
from tokengraft.metrics.models import Metrics
from tokengraft.output.history import History
from tokengraft.storage.store import Artifacts, Store
from tokengraft.tasks.caching import cached, uncached
from tokengraft.tasks.publish import announce
from tokengraft.tasks.run import current_run, require_not_cancelled


def _add_version(
    store: Store,
    history: History,
    result: Adaptation,
    previous_files: Artifacts | None,
    previous: Metrics | None,
    fingerprint: str,
    content: str,
) -> dict[str, Any] | None:
    """Write the next version, and return its report. None if another run added to the history first."""
    started, used = datetime.now(UTC), current_run.get().used.copy()
    if written := versions.add_version(
        store, history, result, previous_files, previous, fingerprint, content, used, require_not_cancelled
    ):
        announce(written, started, cached=False)
    return written


def _promote(history: History, written: dict[str, Any] | None) -> dict[str, Any] | None:
    """Put the version in place, and move `latest`. As a task of its own, a retry of it cannot add a second version."""
    if written:
        history.settle()
    return written


open_history = uncached(versions.open_history, "history")
fetch_latest = uncached(versions.fetch_latest, "fetch previous")
evaluate_previous = cached(
    versions.evaluate_previous, "evaluate", "previous version", key=lambda corpus, **_: {"corpus": corpus.held_out}
)
note_same_text = uncached(versions.note_same_text, "note")
add_version = uncached(_add_version, "publish", "{result.base.name}")
promote = uncached(_promote, "promote")
