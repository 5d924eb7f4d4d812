"""The publish stage, which looks at the output every time, and writes it unless it is there already."""

import time
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from tokengraft.export.folder import TABLE
from tokengraft.output.ownership import already_published
from tokengraft.output.publish import publish_folder
from tokengraft.report.page import render
from tokengraft.report.summary import PAGE
from tokengraft.storage.store import Artifact, Store
from tokengraft.tasks.artifacts import post_report
from tokengraft.tasks.caching import current_run, uncached
from tokengraft.vocab.source import JSON, model_name


@uncached("publish")
def _write(
    store: Store, output: str, files: dict[str, Artifact], report: dict[str, Any], protected: Sequence[str]
) -> tuple[dict[str, Any], bool]:
    if there := already_published(output, {name: artifact.digest for name, artifact in files.items()}, report):
        return there, True
    with ExitStack() as stack:
        paths = {name: stack.enter_context(store.local(artifact)) for name, artifact in files.items()}
        shown = {name: paths[name].read_bytes() for name in (TABLE, JSON, model_name(list(paths))) if name in paths}
        contents: dict[str, bytes | Path] = {**paths, PAGE: render(report, shown)}
        return publish_folder(output, contents, report, protected), False


def publish(
    output: str,
    files: dict[str, Artifact],
    report: dict[str, Any],
    protected: Sequence[str] = (),
    shown: str | None = None,
) -> dict[str, Any]:
    """Write the result with its report.html, show it in the Prefect run, and return the report as written.

    Where `output` is only a draft, `shown` is the folder that the report should name.
    """
    started = time.monotonic()
    written, cached = _write(output, files, report | {"output": shown or output}, protected)
    post_report(written)
    current_run().record("publish", report["name"], cached=cached, started=started)
    return written
