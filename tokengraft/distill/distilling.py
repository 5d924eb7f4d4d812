"""Distillation from end to end: load the base, plan the text, train, and write the merged model."""

import json
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from accelerate import Accelerator, DistributedDataParallelKwargs, PartialState

from tokengraft.distill.config import CONFIGS
from tokengraft.distill.data import Text, TrainingData
from tokengraft.distill.groups import Groups
from tokengraft.distill.losses import CausalLoss, EncoderLoss, Loss
from tokengraft.distill.memory import fit_passes
from tokengraft.distill.stored import StoredTensors
from tokengraft.distill.student import Student
from tokengraft.distill.teacher import TeacherText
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

_MOST_TOKENS_PER_CHARACTER = 10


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
    state: str | None = None,
    **options: Any,
) -> Training:
    """`paths` are the checkpoint's weights, and `start` the same with mean rows. `options` are the config's fields."""
    old, new = checkpoint.tokens, load(tokenizer)
    parts = compare(old, new, checkpoint.tables[0].tensor.rows).parts
    if not parts:
        raise TokengraftError("The tokenizer has the checkpoint's own pieces, so there is nothing to distil.")
    given = {name: value for name, value in options.items() if value is not None}
    config = replace(CONFIGS[distillable_kind(checkpoint)], **given)
    _require_enough_text(text, config.tokens)
    model = _load(checkpoint, paths)
    teacher = TeacherText(model, processes(), state and f"{state}.texts")
    data = TrainingData(teacher, TextEncoder(new), parts, text, config)
    stored = StoredTensors(paths, checkpoint.shards), StoredTensors(start, checkpoint.shards)
    student = Student(model, *stored, checkpoint.tables, list(parts))
    if not config.rows_only:
        student.add_lora(config.lora_rank, config.lora_skips)
    loss: Loss
    if model.kind == "causal":
        spelled = compare(new, old, student.size).parts
        evicted = {i: spelling[0] for i, spelling in spelled.items() if i in parts and spelling[0] != UNKNOWN}
        groups = Groups(parts, evicted, new.continuing, student.size, model.device)
        groups.count_borders([window.ids for window in data.pool])
        loss = CausalLoss(student, config, groups)
    else:
        loss = EncoderLoss(student, config)
    # An expert of a mixture may go unused in a pass. The model casts its own types.
    shared = DistributedDataParallelKwargs(broadcast_buffers=False, find_unused_parameters=True)
    accelerator = Accelerator(cpu=not torch.cuda.is_available(), mixed_precision="no", kwargs_handlers=[shared])
    longest = max(len(sample.ids) for step in data.steps for sample in step)
    return Training(loss, data, accelerator, fit_passes(model, longest), state)


def _require_enough_text(text: Text, tokens: int | None) -> None:
    most = _MOST_TOKENS_PER_CHARACTER * (sum(map(len, text.passages)) + len(json.dumps(text.chats)))
    if tokens and tokens > max(most, 10_000):
        raise TokengraftError(
            f"{tokens:,} tokens would read this text dozens of times over. Ask for at most {most:,}, or give more text."
        )


@contextmanager
def distilled(
    checkpoint: Checkpoint,
    tokenizer: Mapping[str, bytes],
    start: Weights,
    text: Text,
    *,
    state: str | None = None,
    **options: Any,
) -> Iterator[Weights]:
    """`start`, which `initialized` made from this checkpoint and tokenizer, after training.

    Of several processes, only the first gets the trained files.
    """
    with ExitStack() as stack:
        paths = stack.enter_context(checkpoint.local())
        with kinds.running_models(" or GPU, or --rows-only. Nothing was written."), torch.enable_grad():
            training = prepare(checkpoint, paths, tokenizer, start.files, text, state, **options)
            training.run()
            summary, skipped, files = _summary(training), training.progress.skipped, {}
            if summary.best_tokens and processes().is_main_process:
                scratch = stack.enter_context(tempfile.TemporaryDirectory(prefix="tokengraft-"))
                files = training.loss.student.write(Path(scratch))
        del training  # the comparison that follows loads models of its own
        kinds.release_models()
        notes = [*_notes(summary, skipped), *(note for note in start.summary["notes"] if note != UNTRAINED)]
        yield Weights(start.files | files, start.summary | {"notes": notes, "distillation": summary})


def _summary(training: Training) -> Distillation:
    student, curve = training.loss.student, training.progress.curve
    return Distillation(
        tokens=training.read[-1],
        steps=len(training.data.steps),
        rows_only=not student.adapters,
        lora_layers=len(student.adapters),
        trained_values=sum(parameter.numel() for parameter in training.parameters),
        unseen_pieces=training.data.unseen,
        measure=training.loss.measure,
        curve=curve,
        best_tokens=best_of(curve).tokens,
        device=student.model.device.type,
        dtype=str(student.model.dtype).removeprefix("torch."),
        processes=training.accelerator.num_processes,
    )


def _notes(summary: Distillation, skipped: int) -> Iterator[str]:
    if not summary.best_tokens:
        yield "No checkpoint beat the start on held-out text, so the averaged rows were kept. Try more text or tokens."
    if skipped:
        yield f"{skipped:,} of {summary.steps:,} steps were skipped, as their gradient was not finite."
    if summary.unseen_pieces:
        yield f"New pieces that the training never read: {summary.unseen_pieces:,}. Give more tokens or text."
