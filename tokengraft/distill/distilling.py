"""Distillation from end to end: load the base, plan the text, train, and write the merged model."""

import tempfile
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path

import torch
from accelerate import PartialState

from tokengraft.distill.course import Course, Text
from tokengraft.distill.objectives import CausalObjective, EncoderObjective, Groups
from tokengraft.distill.settings import RECIPES, Recipe
from tokengraft.distill.student import StoredTensors, Student
from tokengraft.distill.training import Training, best_of
from tokengraft.errors import TokengraftError
from tokengraft.metrics.models import Distillation
from tokengraft.model import kinds
from tokengraft.model.checkpoint import Checkpoint, list_tensors
from tokengraft.model.kinds import UnloadableError, distillable_kind
from tokengraft.model.measuring import overlaid
from tokengraft.model.rows import UNKNOWN, UNTRAINED, Weights, compare
from tokengraft.model.running import Model, has_fast_bfloat16
from tokengraft.model.text import TextEncoder
from tokengraft.vocab.load import load


def processes() -> PartialState:
    """One, unless `accelerate launch` or `torchrun` started several."""
    return PartialState(cpu=not torch.cuda.is_available())


def _load(checkpoint: Checkpoint, paths: Mapping[str, Path]) -> Model:
    device = processes().device
    dtype = torch.bfloat16 if has_fast_bfloat16(device) else torch.float32
    free = torch.cuda.mem_get_info(device)[0] if device.type == "cuda" else kinds.available_memory()
    kinds.require_memory(kinds.parameters(list_tensors(checkpoint.folder)) * dtype.itemsize + kinds.ROOM, free)
    try:
        return Model(overlaid(checkpoint.files, paths), distillable_kind(checkpoint), device, dtype)
    except UnloadableError as error:
        raise TokengraftError(f"Cannot distil {checkpoint.location}: {error}. Use --weights alone.") from error


def prepare(
    checkpoint: Checkpoint,
    paths: Mapping[str, Path],
    tokenizer: Mapping[str, bytes],
    start: Mapping[str, Path],
    text: Text,
    tokens: int | None,
    rows_only: bool,
    state: str | None = None,
    recipe: Recipe | None = None,
) -> Training:
    """`paths` are the checkpoint's weights, and `start` the same with mean rows for `tokenizer`."""
    old, new = checkpoint.tokens, load(tokenizer)
    parts = compare(old, new, checkpoint.tables[0].tensor.rows).parts
    if not parts:
        raise TokengraftError("The tokenizer has the checkpoint's own pieces, so there is nothing to distil.")
    model = _load(checkpoint, paths)
    recipe = recipe or RECIPES[model.kind]
    course = Course(model, TextEncoder(new), parts, text, recipe, tokens)
    stored = StoredTensors(paths, checkpoint.shards), StoredTensors(start, checkpoint.shards)
    student = Student(model, *stored, checkpoint.tables, list(parts))
    if not rows_only:
        student.add_lora()
    objective: CausalObjective | EncoderObjective
    if model.kind == "causal":
        spelled = compare(new, old, student.size).parts
        evicted = {i: spelling[0] for i, spelling in spelled.items() if i in parts and spelling[0] != UNKNOWN}
        groups = Groups(parts, evicted, student.size, model.device)
        groups.count_borders([window.ids for window in course.pool])
        objective = CausalObjective(student, groups, recipe, new.continuing)
    else:
        objective = EncoderObjective(student, recipe)
    return Training(objective, course, processes(), state)


@contextmanager
def distilled(
    checkpoint: Checkpoint,
    tokenizer: Mapping[str, bytes],
    start: Weights,
    text: Text,
    *,
    tokens: int | None = None,
    rows_only: bool = False,
    state: str | None = None,
) -> Iterator[Weights]:
    """`start`, which `initialized` made from this checkpoint and tokenizer, after training.

    Of several processes, only the first gets the trained files.
    """
    with ExitStack() as stack:
        paths = stack.enter_context(checkpoint.local())
        with kinds.running_models(" or GPU, or --rows-only. Nothing was written."), torch.enable_grad():
            training = prepare(checkpoint, paths, tokenizer, start.files, text, tokens, rows_only, state)
            training.run()
            summary, files = _summary(training), {}
            if summary.best_tokens and processes().is_main_process:
                scratch = stack.enter_context(tempfile.TemporaryDirectory(prefix="tokengraft-"))
                files = training.objective.student.write(Path(scratch))
        del training  # the comparison that follows loads models of its own
        kinds.release_models()
        notes = [*_notes(summary), *(note for note in start.summary["notes"] if note != UNTRAINED)]
        yield Weights(start.files | files, start.summary | {"notes": notes, "distillation": summary})


def _summary(training: Training) -> Distillation:
    student, curve = training.objective.student, training.progress.curve
    return Distillation(
        tokens=training.read[-1],
        steps=len(training.course.steps),
        rows_only=not student.adapters,
        lora_layers=len(student.adapters),
        trained_values=sum(parameter.numel() for parameter in training.parameters),
        unseen_pieces=training.course.unseen,
        measure=training.objective.measure,
        curve=curve,
        best_tokens=best_of(curve).tokens,
        device=student.model.device.type,
        dtype=str(student.model.dtype).removeprefix("torch."),
        processes=training.processes.num_processes,
    )


def _notes(summary: Distillation) -> Iterator[str]:
    if not summary.best_tokens:
        yield "No checkpoint beat the start on held-out text, so the averaged rows were kept. Try more text or tokens."
    if summary.unseen_pieces:
        yield f"New pieces that the training never read: {summary.unseen_pieces:,}. Give more tokens or text."
