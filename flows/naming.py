"""The name of a run in Prefect's UI."""

import re
from contextlib import suppress
from pathlib import PurePosixPath
from typing import Any
from uuid import UUID

import httpx
from prefect import get_client
from prefect.context import FlowRunContext
from prefect.runtime import flow_run

from tokengraft.vocab.names import short_name


def describe_settings() -> str:
    """Such as `gemma-2b, t5-small on thai.txt`, `bert on thai.txt` or `xlm-roberta-base for Latin`."""
    settings = dict(flow_run.parameters["settings"])

    def listed(names: list[str]) -> str:
        return ", ".join(names[:2]) + (f" and {len(names) - 2} more" if len(names) > 2 else "")

    if "training_data" not in settings:
        kept = [
            *settings.get("keep_languages", []),
            *(PurePosixPath(text).name for text in settings.get("keep_text", [])),
        ]
        return f"{short_name(settings['original'])} for {listed(kept)}"
    bases = [short_name(base) for base in settings.get("original") or [settings.get("folder") or settings["recipe"]]]
    texts = [
        next((part for part in reversed(PurePosixPath(text).parts) if "*" not in part), text)
        for text in settings["training_data"]
    ]
    return f"{listed(bases)} on {listed(texts)}"


def named_after_settings() -> str:
    """Prefect does not record whether a name was typed, so one that may have been is never lost."""
    context: Any = FlowRunContext.get()
    run = context.flow_run
    if not run.deployment_id or (run.created_by and run.created_by.type in ("SCHEDULE", "AUTOMATION")):
        return describe_settings()
    if run.name.istitle() and re.fullmatch(r"[^\W\d]+-[^\W\d]+", run.name):  # as the form suggests: Rustic-Dog
        return f"{describe_settings()} ({run.name})"
    return run.name


def show_outcome(outcome: str) -> None:
    """Add the outcome to the run's name, unless the user chose that."""
    if (name := flow_run.name or "").startswith(describe_settings()):
        with suppress(httpx.HTTPError):
            get_client(sync_client=True).set_flow_run_name(UUID(flow_run.id), f"{name}: {outcome}")
