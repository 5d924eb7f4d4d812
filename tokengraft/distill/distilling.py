"""Distillation from end to end: load the base, plan the text, train, and write the merged model."""

import dataclasses
import json
import tempfile
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from accelerate import PartialState
from accelerate.utils import gather, parse_flag_from_env

from tokengraft.distill.alignment import PhraseCuts, part_texts
from tokengraft.distill.config import CONFIGS, DistillConfig
from tokengraft.distill.data import Text, TrainingData
from tokengraft.distill.groups import Groups
from tokengraft.distill.losses import CausalLoss, EncoderLoss, Loss
from tokengraft.distill.planning import Costs, StandIn
from tokengraft.distill.settings import Plan
from tokengraft.distill.state import load_state
from tokengraft.distill.stored import StoredTensors
from tokengraft.distill.student import Student
from tokengraft.distill.teacher import TeacherText
from tokengraft.distill.tracking import tracking
from tokengraft.distill.training import Training, best_of
from tokengraft.errors import TokengraftError
from tokengraft.metrics.models import Distillation
from tokengraft.model import kinds
from tokengraft.model.checkpoint import Checkpoint, list_tensors
from tokengraft.model.kinds import UnloadableError, distillable_kind
from tokengraft.model.measuring import overlaid
from tokengraft.model.rows import UNKNOWN, UNTRAINED, WeightFiles, compare
from tokengraft.model.running import Model, fastest_dtype
from tokengraft.model.text import TextEncoder
from tokengraft.settings.forms import TrainingOptions
from tokengraft.vocab.load import load

_MOST_TOKENS_PER_CHARACTER = 10
_MOST_UNSHARDED = 0.75  # of a device's free memory


def processes() -> PartialState:
    """One, unless `accelerate launch` or `torchrun` started several."""
    return PartialState(cpu=not torch.cuda.is_available())


def _load(checkpoint: Checkpoint, paths: Mapping[str, Path]) -> Model:
    """Several processes shard it if the launcher asks for FSDP, or if it would leave one of them little room."""
    device, count = processes().device, processes().num_processes
    dtype = fastest_dtype(device)
    free = torch.cuda.mem_get_info(device)[0] if device.type == "cuda" else kinds.available_memory()
    free = int(gather(torch.tensor([free], device=device)).min())
    size = kinds.parameters(list_tensors(checkpoint.folder)) * dtype.itemsize
    sharded = count > 1 and (parse_flag_from_env("ACCELERATE_USE_FSDP") or size > _MOST_UNSHARDED * free)
    kinds.require_memory(size // (count if sharded else 1) + kinds.ROOM, free)
    try:
        return Model(overlaid(checkpoint.files, paths), distillable_kind(checkpoint), device, dtype, sharded)
    except UnloadableError as error:
        raise TokengraftError(f"Cannot distil {checkpoint.location}: {error}. Use --weights alone.") from error


class Setup:
    """The student and its text. `paths` are the checkpoint's weights, and `start` the same with mean rows.

    `options` are the config's fields.
    """

    def __init__(
        self,
        checkpoint: Checkpoint,
        paths: Mapping[str, Path],
        tokenizer: Mapping[str, bytes],
        start: Mapping[str, Path],
        text: Text,
        **options: Any,
    ) -> None:
        self.began, self._text = time.monotonic(), text
        self._old, self.tokens = checkpoint.tokens, load(tokenizer)
        self._parts = compare(self._old, self.tokens, checkpoint.tables[0].tensor.rows).parts
        if not self._parts:
            raise TokengraftError("The tokenizer has the checkpoint's own pieces, so there is nothing to distil.")
        given = {name: value for name, value in options.items() if value is not None}
        self.config = replace(self._defaults(distillable_kind(checkpoint)), **given)
        _require_enough_text(text, self.config.tokens)
        self.model = _load(checkpoint, paths)
        stored = StoredTensors(paths, checkpoint.shards), StoredTensors(start, checkpoint.shards)
        self.student = Student(self.model, *stored, checkpoint.tables, list(self._parts))
        if not self.config.rows_only:
            self.student.add_lora(self.config.lora_rank, self.config.lora_skips)

    def _defaults(self, kind: str) -> DistillConfig:
        if kind != "causal":
            return CONFIGS[kind]
        phrases = PhraseCuts(self._parts, part_texts(self._parts, TextEncoder(self._old))).places
        return CONFIGS["phrases" if 2 * len(phrases) > len(self._parts) else kind]

    def training(self, state: str | None = None, teacher: TeacherText | None = None, **fitted: Any) -> Training:
        teacher = teacher or TeacherText(self.model, processes(), state and f"{state}.texts")
        with self.student.as_teacher():
            config = replace(self.config, **fitted)
            data = TrainingData(teacher, TextEncoder(self.tokens), self._parts, self._text, config)
        training = Training(self._loss(data), data, processes(), state)
        training.progress.fitted = fitted
        return training

    def _loss(self, data: TrainingData) -> Loss:
        if self.model.kind != "causal":
            return EncoderLoss(self.student, data.config)
        parts, size = self._parts, self.student.size
        spelled = compare(self.tokens, self._old, size).parts
        evicted = {i: spelling[0] for i, spelling in spelled.items() if i in parts and spelling[0] != UNKNOWN}
        groups = Groups(parts, evicted, self.tokens.continuing, size, self.model.device)
        cut = {i: data.config.cut_share / len(places) for i, places in data.cuts.places.items()}
        groups.count_borders([window.ids for window in data.pool], cut)
        return CausalLoss(self.student, data.config, groups)

    def costs(self, thorough: bool) -> Costs:
        teacher = StandIn(self.model, self._text.passages)
        began = time.monotonic()
        training = self.training(teacher=teacher)
        return Costs(training, teacher, time.monotonic() - began, self._text.measured, self.tokens, thorough)

    def fitted_to(self, minutes: float | None, state: str | None) -> dict[str, Any]:
        """A resumed run keeps what it began with."""
        if not minutes:
            return {}
        if saved := state and load_state(state):
            return saved[1].fitted
        costs = self.costs(thorough=False)
        return costs.fit(minutes, time.monotonic() - self.began)


def _require_enough_text(text: Text, tokens: int | None) -> None:
    most = _MOST_TOKENS_PER_CHARACTER * (sum(map(len, text.passages)) + len(json.dumps(text.chats)))
    if tokens and tokens > max(most, 10_000):
        raise TokengraftError(
            f"{tokens:,} tokens would read this text dozens of times over. Ask for at most {most:,}, or give more text."
        )


@contextmanager
def _set_up(
    checkpoint: Checkpoint, tokenizer: Mapping[str, bytes], start: WeightFiles, text: Text, options: TrainingOptions
) -> Iterator[Setup]:
    fields = options.model_dump(include={field.name for field in dataclasses.fields(DistillConfig)})
    remedy = " or GPU, or --rows-only. Nothing was written."
    with checkpoint.local() as paths, kinds.running_models(remedy), torch.enable_grad():
        yield Setup(checkpoint, paths, tokenizer, start.files, text, **fields)


def planned(
    checkpoint: Checkpoint, tokenizer: Mapping[str, bytes], start: WeightFiles, text: Text, options: TrainingOptions
) -> Plan:
    with _set_up(checkpoint, tokenizer, start, text, options) as setup:
        loading = time.monotonic() - setup.began
        return setup.costs(thorough=True).plan(loading, options.minutes)


@contextmanager
def distilled(
    checkpoint: Checkpoint,
    tokenizer: Mapping[str, bytes],
    start: WeightFiles,
    text: Text,
    options: TrainingOptions,
    state: str,
    logs: str,
) -> Iterator[WeightFiles]:
    """`start`, which `initialized` made from this checkpoint and tokenizer, after training.

    Of several processes, only the first gets the trained files. `logs` is for a tracker's files.
    """
    with tempfile.TemporaryDirectory(prefix="tokengraft-") as scratch:
        with _set_up(checkpoint, tokenizer, start, text, options) as setup, tracking(options, logs) as log:
            training = setup.training(state, **setup.fitted_to(options.minutes, state))
            training.run(log)
            summary, files = _summary(training), {}
            notes = list(_notes(summary, training))
            if summary.best_tokens and processes().is_main_process:
                files = setup.student.write(Path(scratch))
        del setup, training  # the comparison that follows loads models of its own
        kinds.release_models()
        notes += (note for note in start.summary["notes"] if note != UNTRAINED)
        yield WeightFiles(start.files | files, start.summary | {"notes": notes, "distillation": summary})


def _summary(training: Training) -> Distillation:
    student, curve = training.loss.student, training.progress.curve
    return Distillation(
        tokens=training.read[training.progress.step],
        steps=training.progress.step,
        rows_only=not student.adapters,
        lora_layers=len(student.adapters),
        trained_values=sum(parameter.numel() for parameter in training.parameters),
        unseen_pieces=training.data.unseen,
        measure=training.loss.measure,
        curve=curve,
        best_tokens=best_of(curve).tokens,
        device=student.model.device.type,
        dtype=str(student.model.dtype).removeprefix("torch."),
        sharded=student.model.is_sharded,
        processes=training.processes.num_processes,
    )


def _notes(summary: Distillation, training: Training) -> Iterator[str]:
    if not summary.best_tokens:
        yield "No checkpoint beat the start on held-out text, so the averaged rows were kept. Try more text or tokens."
    if skipped := training.progress.skipped:
        yield f"{skipped:,} of {summary.steps:,} steps were skipped, as their gradient was not finite."
    for name, trained in training.loss.student.unloaded().items():
        rows = f"got the changes of {trained}, and were not measured" if trained else "stay means of their parts"
        yield f"transformers does not load {name}, so its new rows {rows}."
    if summary.unseen_pieces:
        yield f"New pieces that the training never read: {summary.unseen_pieces:,}. Give more tokens or text."
