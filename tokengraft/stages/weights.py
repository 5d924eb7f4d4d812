"""The stages that give a model rows for its new pieces: weights ─► calibrate."""

from contextlib import ExitStack
from importlib.metadata import version

from pydantic import BaseModel

from tokengraft.report import models
from tokengraft.stages.adapt import Exported, Files
from tokengraft.stages.corpus import CorpusRef
from tokengraft.stages.text import stored_lines
from tokengraft.storage.store import Artifact, Store
from tokengraft.weights import check_checkpoint
from tokengraft.weights.checkpoint import Checkpoint
from tokengraft.weights.initialize import Weights, initialized

ROWS_NOTE = (
    "The model's rows for the {:,} changed ids need new values before it can use this tokenizer. "
    "--weights or `tokenizer weights` writes them."
)


class CheckpointRef(BaseModel):
    location: str
    name: str  # of its base
    fingerprint: str  # changes with the weights, and is known without downloading them
    libraries: list[str]  # the versions that calibration depends on


class ModelFiles(BaseModel):
    files: Files  # these go over the tokenizer's, config.json among them
    summary: models.Weights


def inspect_checkpoint(location: str, name: str, calibrate: bool) -> CheckpointRef:
    """Refuse a checkpoint that could not be given new rows, before any long work."""
    check_checkpoint(location, calibrate)
    libraries = [version("torch"), version("transformers")] if calibrate else []
    fingerprint = Checkpoint(location).fingerprint()
    return CheckpointRef(location=location, name=name, fingerprint=fingerprint, libraries=libraries)


def initialize(store: Store, checkpoint: CheckpointRef, exported: Exported) -> ModelFiles:
    """Give each replaced or appended id a new row, from the rows of its parts."""
    with initialized(Checkpoint(checkpoint.location), store.read_all(exported.files)) as weights:
        return ModelFiles(files=store.put_all(weights.files), summary=models.Weights(**weights.summary))


def calibrate(
    store: Store,
    checkpoint: CheckpointRef,
    exported: Exported,
    start: ModelFiles,
    corpus: CorpusRef,
    test: Artifact | None,
    steps: int,
) -> ModelFiles:
    """Fit the new rows to the corpus's sample. Without a test or held-out text, some of the sample measures them."""
    from tokengraft.weights.calibrate import calibrated

    with ExitStack() as stack:
        paths = {name: stack.enter_context(store.local(file)) for name, file in start.files.items()}
        model = (
            Checkpoint(checkpoint.location),
            store.read_all(exported.files),
            Weights(paths, start.summary.model_dump()),
        )
        lines = stored_lines(store, corpus.sample), stored_lines(store, test or corpus.held_out)
        weights = stack.enter_context(calibrated(*model, *lines, steps=steps))
        edited = {name: path for name, path in weights.files.items() if path != paths[name]}
        return ModelFiles(files=start.files | store.put_all(edited), summary=models.Weights(**weights.summary))
