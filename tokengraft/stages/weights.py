"""The stages that give a model rows for its new pieces: inspect ─► weights."""

from contextlib import suppress
from importlib.metadata import PackageNotFoundError, version
from typing import Protocol

from pydantic import BaseModel

from tokengraft.distill.checks import check_checkpoint
from tokengraft.model.measuring import obstacle, require_measurable
from tokengraft.report import models
from tokengraft.stages.adapt import Files
from tokengraft.storage.store import Store
from tokengraft.weights.checkpoint import Checkpoint
from tokengraft.weights.initialize import initialized

ROWS_NOTE = (
    "The model's rows for the {:,} changed ids need new values before it can use this tokenizer. "
    "--weights or `tokenizer weights` writes them."
)


class HasFiles(Protocol):
    files: Files


class CheckpointRef(BaseModel):
    location: str
    name: str  # of its base
    fingerprint: str  # changes with the weights, and is known without downloading them
    libraries: list[str]  # the versions that training and measuring depend on
    obstacle: str | None = None  # why it cannot be measured here


class ModelFiles(BaseModel):
    files: Files  # these go over the tokenizer's, config.json among them
    summary: models.Weights


def inspect_checkpoint(
    location: str, name: str, calibrate: bool, distill: bool = False, gate: bool = False
) -> CheckpointRef:
    """Refuse a checkpoint that could not be given new rows, trained, or measured for a gate, before any long work."""
    checkpoint, libraries = Checkpoint(location), []
    check_checkpoint(checkpoint, calibrate=calibrate, distill=distill)
    if gate:
        require_measurable(checkpoint, "--max-model-loss")
    for library in ("torch", "transformers", "peft", "sentence-transformers"):
        with suppress(PackageNotFoundError):
            libraries.append(f"{library} {version(library)}")
    found = {"fingerprint": checkpoint.fingerprint(), "libraries": libraries, "obstacle": obstacle(checkpoint)}
    return CheckpointRef(location=location, name=name, **found)


def initialize(store: Store, checkpoint: CheckpointRef, exported: HasFiles) -> ModelFiles:
    """Give each replaced or appended id a new row, from the rows of its parts."""
    with initialized(Checkpoint(checkpoint.location), store.read_all(exported.files)) as weights:
        return ModelFiles(files=store.put_all(weights.files), summary=models.Weights(**weights.summary))
