"""The stages that train a model, and `tokenizer distill` and `tokenizer weights` on a result's folder."""

import hashlib
import json
from collections.abc import Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack
from pathlib import Path
from typing import Any

from pydantic import BaseModel
from pydantic_core import to_jsonable_python

from tokengraft.corpus.stages import stored_lines
from tokengraft.distill import VERSION, launched
from tokengraft.distill.settings import DistillSettings, Plan
from tokengraft.metrics.models import Quality
from tokengraft.model.checkpoint import Checkpoint
from tokengraft.model.kinds import check_checkpoint
from tokengraft.model.lines import FULL, SHORT, Lines, choose_lines, first_lines, sample_passages, without_lines
from tokengraft.model.measuring import measure_models, overlaid, require_measurable, require_quality
from tokengraft.model.questions import Question
from tokengraft.model.rows import WeightFiles, initialized
from tokengraft.model.stages import CheckpointRef, HasFiles, ModelFiles, ModelText, held_out_lines, inspect_checkpoint
from tokengraft.output.trainings import TrainingRecord, read_training, release_trainings, state_of, write_training
from tokengraft.report import models
from tokengraft.results.destination import Destination
from tokengraft.settings.forms import TrainingOptions
from tokengraft.storage.store import Artifact, Artifacts, Store, library_versions
from tokengraft.vocab.load import learning_files
from tokengraft.vocab.names import ROLES, is_model_config, short_name


class Adapted(BaseModel):
    """An adapted tokenizer, without the files that writing its model changes."""

    files: Artifacts


class TrainingJob(BaseModel):
    """All that a process needs to take part in a training."""

    checkpoint: CheckpointRef
    tokenizer: Artifacts
    start: ModelFiles
    text: ModelText
    options: TrainingOptions

    def name(self) -> str:
        """Of its state. The same inputs elsewhere, or measured on other lines, are the same training."""
        inputs = self.model_dump(mode="json", include={"tokenizer"}) | {"options": self.options.identity()}
        read = [self.checkpoint.fingerprint, self.checkpoint.libraries, *self.text.trained()]
        identity = json.dumps(to_jsonable_python([VERSION, library_versions(), inputs, read]), sort_keys=True)
        return hashlib.sha256(identity.encode()).hexdigest()


def distill(
    store: Store,
    checkpoint: CheckpointRef,
    tokenizer: HasFiles,
    start: ModelFiles,
    text: ModelText,
    options: TrainingOptions,
) -> ModelFiles:
    """Train the new rows and LoRA. The store holds the training until it is published, so no run has to repeat it."""
    job = TrainingJob(checkpoint=checkpoint, tokenizer=tokenizer.files, start=start, text=text, options=options)
    record = read_training(store, name := job.name())
    if record.files and record.checkpoint == checkpoint.location and all(map(store.holds, record.files.values())):
        return ModelFiles(files=record.files, summary=models.Weights(**record.summary))
    write_training(store, name, TrainingRecord(checkpoint=checkpoint.location))
    with ExitStack() as stack:
        paths = stack.enter_context(store.local_all(start.files))
        with launched.together(job.model_dump_json()):
            weights = stack.enter_context(_distilled(store, job, paths))
        trained = _stored(store, start, paths, weights)
    write_training(store, name, TrainingRecord(checkpoint=checkpoint.location, **trained.model_dump(mode="json")))
    return trained


def plan(
    store: Store,
    checkpoint: CheckpointRef,
    tokenizer: HasFiles,
    start: ModelFiles,
    text: ModelText,
    options: TrainingOptions,
) -> Plan:
    """What `distill` and measuring would take."""
    job = TrainingJob(checkpoint=checkpoint, tokenizer=tokenizer.files, start=start, text=text, options=options)
    with store.local_all(start.files) as paths, launched.together(job.model_dump_json()):
        return _planned(store, job, paths)


def _inputs(
    store: Store, job: TrainingJob, start: Mapping[str, Path]
) -> tuple[Checkpoint, dict[str, bytes], WeightFiles, Any, TrainingOptions]:
    from tokengraft.distill.data import Text

    read: list[Any] = [json.loads(store.read(one)) if one else [] for one in job.text.trained()]
    text = Text(*read)
    if job.options.measure_model and not job.checkpoint.obstacle:
        text.measured = Lines.model_validate_json(store.read(job.text.lines)), job.text.count
    weights = WeightFiles(dict(start), job.start.summary.model_dump())
    return Checkpoint(job.checkpoint.location), store.read_all(job.tokenizer), weights, text, job.options


def _planned(store: Store, job: TrainingJob, start: Mapping[str, Path]) -> Plan:
    from tokengraft.distill.distilling import planned

    return planned(*_inputs(store, job, start))


def _distilled(store: Store, job: TrainingJob, start: Mapping[str, Path]) -> AbstractContextManager[WeightFiles]:
    from tokengraft.distill.distilling import distilled

    logs = f"{store.location}/runs/{job.checkpoint.name}-{job.name()[:12]}"
    return distilled(*_inputs(store, job, start), state_of(store, job.name()), logs)


def _stored(store: Store, start: ModelFiles, paths: Mapping[str, Path], weights: WeightFiles) -> ModelFiles:
    edited = store.put_all({name: path for name, path in weights.files.items() if path != paths[name]})
    return ModelFiles(files=start.files | edited, summary=models.Weights(**weights.summary))


def join_trainings(store: Store) -> None:
    """All that a launcher's other processes do. The first one keeps the result."""
    for call in launched.calls():
        job = TrainingJob.model_validate_json(call)
        with store.local_all(job.start.files) as paths:
            if job.options.plan:
                _planned(store, job, paths)
            else:
                with _distilled(store, job, paths):
                    pass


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
    source, files = Checkpoint(checkpoint.location), store.read_all(tokenizer.files)
    with store.local_all(start.files) as paths:
        begun = WeightFiles(paths, start.summary.model_dump())
        with calibrated(source, files, begun, lines, stored_lines(store, test), steps=steps) as weights:
            return _stored(store, start, paths, weights)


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
        written = destination.publish(
            paths, weights.summary, quality, settings.model_dump(mode="json", exclude={"folder"})
        )
    release_trainings(store, weights.files)
    return written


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
    questions: Sequence[Question] = (),
) -> tuple[str, dict[str, Any]]:
    """Publish the tokenizer with the checkpoint's weights, calibrated on `text` if given.

    Returns the folder written, and its report.
    """
    destination = Destination(tokenizer, checkpoint, output)
    source, files = destination.source, destination.files
    check_checkpoint(source, calibrate=text is not None)
    if max_loss is not None:
        require_measurable(source, "--max-model-loss")
    size = FULL if max_loss is not None or translations or questions else SHORT
    test = list(first_lines(test))
    lines = choose_lines("the test text", test, translations, size, questions)
    with ExitStack() as stack:
        weights = stack.enter_context(initialized(source, files))
        if text is not None:
            from tokengraft.distill.calibrating import calibrated

            sampled = sample_passages(text)
            lines = lines if lines.target else held_out_lines(sampled, size, questions)
            unmeasured = "\n".join(without_lines(sampled, lines.every_line())).split("\n")
            weights = stack.enter_context(calibrated(source, files, weights, unmeasured, test, steps=steps))
        quality = measure_models(source, [overlaid(files, weights.files)], lines, size.lines)[0] if measure else None
        require_quality(quality, max_loss)
        return destination.output, destination.publish(weights.files, models.Weights(**weights.summary), quality, {})
