"""The stages that give a model its new rows and compare it with its base: inspect ─► weights ─► measure."""

import json
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from importlib.metadata import PackageNotFoundError, version
from itertools import islice
from typing import Protocol

from pydantic import BaseModel
from pydantic_core import to_json

from tokengraft.corpus.read.files import load_files
from tokengraft.corpus.stages import FileList
from tokengraft.errors import TokengraftError
from tokengraft.metrics.language import stand_ins
from tokengraft.metrics.models import Quality
from tokengraft.model.chat_logs import chats_in
from tokengraft.model.checkpoint import Checkpoint
from tokengraft.model.kinds import check_checkpoint
from tokengraft.model.lines import (
    FULL,
    MOST_CHARACTERS,
    PASSAGE,
    SHORT,
    Lines,
    Size,
    choose_lines,
    first_lines,
    lines_of,
    pages_of,
    sample_passages,
    without_lines,
)
from tokengraft.model.measuring import measure_models, not_measured, obstacle, overlaid, require_measurable
from tokengraft.model.questions import Question, questions_in
from tokengraft.model.rows import initialized
from tokengraft.report import models
from tokengraft.storage.store import Artifact, Artifacts, Store

ROWS_NOTE = (
    "The model's rows for the {:,} changed ids need new values before it can use this tokenizer. "
    "--weights or `tokenizer weights` writes them."
)


class HasFiles(Protocol):
    files: Artifacts


class CheckpointRef(BaseModel):
    location: str
    name: str  # of its base
    fingerprint: str  # changes with the weights, and is known without downloading them
    libraries: list[str]  # the versions that training and measuring depend on
    obstacle: str | None = None  # why it cannot be measured here


class ModelFiles(BaseModel):
    files: Artifacts  # these go over the tokenizer's, config.json among them
    summary: models.Weights


def inspect_checkpoint(
    location: str, name: str, calibrate: bool, distill: bool = False, gate: bool = False
) -> CheckpointRef:
    """Refuse a checkpoint that could not be given new rows, trained, or measured for a gate, before any long work."""
    checkpoint, libraries = Checkpoint(location), []
    check_checkpoint(checkpoint, calibrate=calibrate, distill=distill)
    if gate:
        require_measurable(checkpoint, "--max-model-loss")
    for library in ("torch", "transformers", "sentence-transformers"):
        with suppress(PackageNotFoundError):
            libraries.append(f"{library} {version(library)}")
    found = {"fingerprint": checkpoint.fingerprint(), "libraries": libraries, "obstacle": obstacle(checkpoint)}
    return CheckpointRef(location=location, name=name, **found)


def initialize(store: Store, checkpoint: CheckpointRef, exported: HasFiles) -> ModelFiles:
    """Give each replaced or appended id a new row, from the rows of its parts."""
    with initialized(Checkpoint(checkpoint.location), store.read_all(exported.files)) as weights:
        return ModelFiles(files=store.put_all(weights.files), summary=models.Weights(**weights.summary))


_CANDIDATES = 400  # passages, from which the held-out lines are taken


class ModelText(BaseModel):
    lines: Artifact  # to measure on
    count: int  # how many were wanted
    passages: Artifact | None = None  # to train on, as a JSON list. None holds a line that is measured on
    keep: Artifact | None = None
    chats: Artifact | None = None

    def trained(self) -> list[Artifact | None]:
        return [self.passages, self.keep, self.chats]


def _lines(store: Store, files: FileList, source: int | None = None, paired: bool = False) -> Iterator[str]:
    found = [file for file in load_files(store, files.files) if source in (None, file.source)]
    return lines_of(found, files.sources, paired)


def _questions(store: Store, files: FileList) -> list[Question]:
    return questions_in(load_files(store, files.files), files.sources)


def store_questions(store: Store, files: FileList) -> Artifact:
    """By their content, so that a retraining can tell whether they changed."""
    return store.put(to_json(_questions(store, files)))


def held_out_lines(sampled: Iterable[str], size: Size, questions: Sequence[Question] = ()) -> Lines:
    """At most a tenth of a small corpus's lines, and the longer ones, which say more. Pages take a twentieth."""
    candidates = list(islice(sampled, _CANDIDATES))
    lines = list(dict.fromkeys(line for text in candidates for line in text.split("\n") if line))
    middle = sorted(map(len, lines))[len(lines) // 2]
    few = size._replace(lines=min(size.lines, max(1, len(lines) // 10)))
    longer = [line for line in lines if len(line) >= min(middle, 40)]
    found = choose_lines("held-out lines", longer, None, few, questions)
    found.pages = pages_of("\n".join(candidates[: len(candidates) // 20]).splitlines(), size)
    return found


def choose_text(
    store: Store,
    corpus: FileList | None,
    test: FileList | None,
    translations: FileList | None,
    keep: FileList | None,
    train: bool,
    thorough: bool,
    questions: FileList | None = None,
    chats: FileList | None = None,
    stand_in: bool = False,
) -> ModelText:
    """Choose the lines to measure on, from the first test text or else the corpus, and the passages to train on.

    With `stand_in`, built-in lines in the corpus's language take its place. A trimming keeps its own text by design.
    """
    size, sampled = FULL if thorough or translations or questions else SHORT, []
    asked = _questions(store, questions) if questions else []
    if corpus and train:
        sampled = sample_passages(_lines(store, corpus))
    elif corpus and not test:
        with suppress(TokengraftError):  # saved counts have no lines, and built-in ones stand in
            sampled = sample_passages(first_lines(_lines(store, corpus)), _CANDIDATES * PASSAGE)
    if test:
        name = "the first test text" if len(test.sources) > 1 else "the test text"
        english = _lines(store, translations, paired=True) if translations else None
        lines = choose_lines(name, _lines(store, test, 0, paired=bool(translations)), english, size, asked)
    elif sampled and stand_in:
        lines = choose_lines("model-written lines", stand_ins(sampled), None, size)
    elif sampled:
        lines = held_out_lines(sampled, size, asked)
        if not train:  # the vocabulary was made with them
            lines.name = "lines of the given text"
    else:
        lines = choose_lines("", (), None, size, asked)
    text = ModelText(lines=store.put(lines.model_dump_json().encode()), count=size.lines)
    if train:
        kept = sample_passages(_lines(store, keep), MOST_CHARACTERS // 8) if keep else []
        text.passages, text.keep = (
            store.put(json.dumps(without_lines(found, lines.every_line()), ensure_ascii=False).encode())
            for found in (sampled, kept)
        )
    if chats:
        text.chats = store.put(to_json(chats_in(load_files(store, chats.files), chats.sources, lines.every_line())))
    return text


def measure_model(
    store: Store, checkpoint: CheckpointRef, tokenizer: HasFiles, weights: HasFiles | Artifacts, text: ModelText
) -> Quality:
    """Run the base and the result on the same lines."""
    if checkpoint.obstacle:
        return not_measured(checkpoint.obstacle)
    files = weights if isinstance(weights, dict) else weights.files
    lines = Lines.model_validate_json(store.read(text.lines))
    with store.local_all(files) as paths:
        result = overlaid(store.read_all(tokenizer.files), paths)
        return measure_models(Checkpoint(checkpoint.location), [result], lines, text.count)[0]
