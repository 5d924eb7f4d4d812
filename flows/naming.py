"""The name of a run in Prefect's UI."""

import re
from contextlib import suppress
from pathlib import PurePosixPath
from typing import Any
from uuid import UUID

import httpx
from coolname.data import config as slug_words
from prefect import get_client
from prefect.runtime import flow_run

from tokengraft.stages.adapt import short_name

# What the UI's form suggests, before the user types anything. Not all are ASCII: `Rustic-Vicuña`.
_SUGGESTED = re.compile(
    "(Awesome|Ergonomic|Fantastic|Generic|Gorgeous|Handcrafted|Handmade|Incredible|Intelligent|Licensed|Practical"
    r"|Refined|Rustic|Sleek|Small|Tasty|Unbranded)-[A-Z][^\W\d_]{1,5}"
)


def is_generated(name: str) -> bool:
    """Prefect does not record whether a name was typed, so its own are known by their words: `brave-otter`."""
    lists: dict[str, Any] = slug_words
    words = {word for listed in lists.values() for word in listed.get("words", ())}
    animals = {word for kind in lists["subj"]["lists"] for word in lists[kind]["words"]}
    adjective, _, animal = name.partition("-")
    return bool(_SUGGESTED.fullmatch(name)) or (adjective in words and animal in animals)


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
    """A name that the user typed stays."""
    name = flow_run.name or ""
    return name if name and not is_generated(name) else describe_settings()


def show_outcome(outcome: str) -> None:
    """Add the outcome to the run's name, unless the user chose that."""
    if flow_run.name == (name := describe_settings()):
        with suppress(httpx.HTTPError):
            get_client(sync_client=True).set_flow_run_name(UUID(flow_run.id), f"{name}: {outcome}")
