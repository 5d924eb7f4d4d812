"""The stages that train a model, and `tokenizer distill` and `tokenizer weights` on a result's folder."""

import hashlib
import json
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager, ExitStack, suppress
from functools import partial
from itertools import islice
from typing import Any

from pydantic import BaseModel
from pydantic_core import to_jsonable_python

from tokengraft.corpus.stages import list_files, stored_lines
from tokengraft.distill import VERSION
from tokengraft.distill.settings import DistillSettings
from tokengraft.metrics.models import Quality
from tokengraft.model.checkpoint import Checkpoint
from tokengraft.model.kinds import check_checkpoint
from tokengraft.model.lines import FULL, MOST_LINES, SHORT, choose_lines, sample_passages, without_lines
from tokengraft.model.measuring import measure_models, overlaid, require_measurable, require_quality
from tokengraft.model.rows import Weights, initialized
from tokengraft.model.stages import (
    CheckpointRef,
    HasFiles,
    ModelFiles,
    ModelText,
    choose_text,
    held_out_lines,
    initialize,
    inspect_checkpoint,
    measure_model,
)
from tokengraft.report import models
from tokengraft.results.destination import Destination
from tokengraft.storage.locations import accessing, filesystem
from tokengraft.storage.store import Artifact, Artifacts, Store, library_versions
from tokengraft.vocab.load import learning_files
from tokengraft.vocab.names import ROLES, is_model_config, short_name


class Adapted(BaseModel):
    """An adapted tokenizer, without the files that writing its model changes."""

    files: Artifacts


def distill(
    store: Store,
    checkpoint: CheckpointRef,
    tokenizer: HasFiles,
    start: ModelFiles,
    text: ModelText,
    tokens: int | None,
    rows_only: bool,
) -> ModelFiles:
    """Train the new rows and LoRA. The store holds the training's state until it ends, so a killed run goes on."""
    from tokengraft.distill.course import Text
    from tokengraft.distill.distilling import distilled, processes

    assert text.passages and text.keep
    inputs = [
        checkpoint.fingerprint,
        checkpoint.libraries,
        tokenizer.files,
        text.passages,
        text.keep,
        tokens,
        rows_only,
    ]
    identity = json.dumps(to_jsonable_python([VERSION, library_versions(), inputs]), sort_keys=True)
    state = f"{store.location}/training/{hashlib.sha256(identity.encode()).hexdigest()}"
    passages = Text(json.loads(store.read(text.passages)), json.loads(store.read(text.keep)))
    train = partial(distilled, text=passages, tokens=tokens, rows_only=rows_only, state=state)
    trained = _trained(store, checkpoint, tokenizer, start, train)
    if processes().is_main_process:
        fs, path = filesystem(state)
        with accessing(state, "write"), suppress(FileNotFoundError):
            fs.rm_file(path)
    return trained


def calibrate(
    store: Store,
    checkpoint: CheckpointRef,
    tokenizer: HasFiles,
    start: ModelFiles,
    text: ModelText,
    test: Artifact | None,
    steps: int,
) -> ModelFiles:
    """Fit the new rows to the corpus's passages. Without a test text, some of their lines measure the fit."""
    from tokengraft.distill.calibrating import calibrated

    assert text.passages
    lines = "\n".join(json.loads(store.read(text.passages))).split("\n")
    fit = partial(calibrated, text=lines, test=stored_lines(store, test), steps=steps)
    return _trained(store, checkpoint, tokenizer, start, fit)


def _trained(
    store: Store,
    checkpoint: CheckpointRef,
    tokenizer: HasFiles,
    start: ModelFiles,
    train: Callable[..., AbstractContextManager[Weights]],
) -> ModelFiles:
    with store.local_all(start.files) as paths:
        begun = Weights(paths, start.summary.model_dump())
        with train(Checkpoint(checkpoint.location), store.read_all(tokenizer.files), begun) as weights:
            edited = store.put_all({name: path for name, path in weights.files.items() if path != paths[name]})
    return ModelFiles(files=start.files | edited, summary=models.Weights(**weights.summary))


def open_folder(settings: DistillSettings) -> Destination:
    """Read the adapted tokenizer, and refuse an output that is not ours to write."""
    return Destination(settings.folder, settings.checkpoint, settings.output)


def store_tokenizer(store: Store, destination: Destination) -> Adapted:
    files = destination.files
    own = learning_files({name: content for name, content in files.items() if not is_model_config(name)})
    own |= {name: content for name, content in files.items() if name == ROLES or name.endswith("params.json")}
    return Adapted(files=store.put_all(own))


def inspect_teacher(settings: DistillSettings, destination: Destination) -> CheckpointRef:
    location, gate = destination.checkpoint, settings.max_model_loss is not None
    return inspect_checkpoint(location, short_name(location), False, distill=True, gate=gate)


def publish_model(
    store: Store, settings: DistillSettings, destination: Destination, weights: ModelFiles, quality: Quality | None
) -> dict[str, Any]:
    require_quality(quality, settings.max_model_loss)
    with store.local_all(weights.files) as paths:
        return destination.publish(paths, weights.summary, quality)


def distill_together(settings: DistillSettings) -> dict[str, Any] | None:
    """The same stages as the flow's, for processes that a launcher started. Only the first gets the report.

    A cache would let one process skip the training that the others wait in, so none is used.
    """
    store, destination = Store(settings.store), open_folder(settings)
    checkpoint, tokenizer = inspect_teacher(settings, destination), store_tokenizer(store, destination)
    translations = [settings.translations] if settings.translations else []
    sources = settings.training_data, settings.test_text, translations, settings.keep_text
    corpus, test, english, keep = (list_files(store, one, settings.reading) if one else None for one in sources)
    text = choose_text(store, corpus, test, english, keep, train=True, thorough=True)
    start = initialize(store, checkpoint, tokenizer)
    weights = distill(store, checkpoint, tokenizer, start, text, settings.tokens, settings.rows_only)

    from tokengraft.distill.distilling import processes

    first = processes().is_main_process
    processes().destroy_process_group()
    if not first:
        return None
    quality = measure_model(store, checkpoint, tokenizer, weights, text) if settings.measure_model else None
    return publish_model(store, settings, destination, weights, quality)


def write_model(
    tokenizer: str,
    checkpoint: str | None = None,
    output: str | None = None,
    *,
    text: Iterable[str] | None = None,
    test: Iterable[str] = (),
    steps: int = 0,
    translations: Iterable[str] | None = None,
    measure: bool = True,
    max_loss: float | None = None,
) -> tuple[str, dict[str, Any]]:
    """Publish the tokenizer with the checkpoint's weights, calibrated on `text` if given.

    Returns the folder written, and its report.
    """
    destination = Destination(tokenizer, checkpoint, output)
    source, files = destination.source, destination.files
    check_checkpoint(source, calibrate=text is not None)
    if max_loss is not None:
        require_measurable(source, "--max-model-loss")
    size = SHORT if max_loss is None else FULL
    test = list(islice(test, MOST_LINES))
    lines = choose_lines("the test text", test, translations, size)
    with ExitStack() as stack:
        weights = stack.enter_context(initialized(source, files))
        if text is not None:
            from tokengraft.distill.calibrating import calibrated

            sampled = sample_passages(text)
            lines = lines if lines.target else held_out_lines(sampled, size)
            unmeasured = "\n".join(without_lines(sampled, lines.every_line())).split("\n")
            weights = stack.enter_context(calibrated(source, files, weights, unmeasured, test, steps=steps))
        quality = measure_models(source, [overlaid(files, weights.files)], lines, size.lines)[0] if measure else None
        require_quality(quality, max_loss)
        return destination.output, destination.publish(weights.files, models.Weights(**weights.summary), quality)
