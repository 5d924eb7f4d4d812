"""What training hands to replacement, and its file: a loadable model of the base plus the learnt pieces."""

import hashlib
import json
from dataclasses import dataclass

from pydantic import BaseModel, ValidationError

from tokengraft.errors import TokengraftError
from tokengraft.vocab.vocabulary import Scored, Vocabulary

LESSON_FORMAT = 1


class Findings(BaseModel):
    """What the corpus showed, so that `merge` needs no corpus to give the pipeline's result."""

    format: int = LESSON_FORMAT
    base: str = ""  # a digest of the base's pieces
    replaced: list[str]
    targets: list[str]
    used: list[str] = []  # the scripts of the corpus and the keep text
    wanted: int = 0  # how many pieces training was after
    kept: bool = False  # whether there was a keep text
    phrases: bool = False
    usage: dict[int, int] = {}  # of the base's evictable ids
    needed: list[int] = []  # ids that the keep text, the added terms or the target's own text cannot do without
    required: int = 0  # the first so many pieces make the added terms
    notes: list[str] = []


@dataclass
class Lesson:
    pieces: list[Scored]  # best first, and none before a piece that it is built from
    findings: Findings


def _identity(base: Vocabulary) -> str:
    return hashlib.sha256(json.dumps([base.kind, base.pieces, base.scores]).encode()).hexdigest()


def dump_lesson(base: Vocabulary, lesson: Lesson) -> bytes:
    findings = lesson.findings.model_copy(update={"base": _identity(base)})
    note = findings.model_dump(mode="json") | {"first_id": len(base.pieces)}
    return base.extended(lesson.pieces).dumps(json.dumps(note))


def read_lesson(trained: Vocabulary) -> Lesson | None:
    """The lesson in a trained model, if `train --original` wrote it."""
    if not (text := trained.note()):
        return None
    try:
        note = json.loads(text)
        if note["format"] > LESSON_FORMAT:
            raise TokengraftError("This model was trained by a newer tokengraft. Upgrade to merge it.")
        first = note["first_id"]
        return Lesson(list(map(Scored, trained.pieces[first:], trained.scores[first:])), Findings(**note))
    except (ValueError, KeyError, TypeError, ValidationError) as error:
        raise TokengraftError("The trained model's record of its training is damaged. Train it again.") from error


def fits(lesson: Lesson, base: Vocabulary) -> bool:
    return lesson.findings.base == _identity(base)
