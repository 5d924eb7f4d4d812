"""Bounded parts of a test text: enough for the curve, and a few sentences cut into their tokens."""

import hashlib
import unicodedata
from collections import Counter
from collections.abc import Container, Iterable
from itertools import accumulate
from typing import Literal

from tokengraft.metrics.models import Sample, Segment
from tokengraft.vocab.encoders import Encoder

PART_CHARACTERS = 100_000
SENTENCES = 5
_LINE_CHARACTERS = 2_000
_SENTENCE_CHARACTERS = 140


def clipped(line: str, length: int) -> str:
    """The start of a line, up to a space if one is near."""
    space = line.rfind(" ", length // 2, length + 1)
    return line if len(line) <= length else line[: space if space > 0 else length]


def fair_part(lines: Iterable[str]) -> list[str]:
    """Lines in the order of their hashes, so that nothing picks the flattering ones, until the part is full."""
    cut = (clipped(line, _LINE_CHARACTERS) for line in lines)
    shuffled = sorted(cut, key=lambda line: hashlib.sha1(line.encode(), usedforsecurity=False).digest())
    sizes = accumulate(map(len, shuffled))
    return [line for line, size in zip(shuffled, sizes, strict=True) if size <= PART_CHARACTERS]


def sentences(lines: Iterable[str]) -> list[str]:
    """The first few lines that are more than a heading, cut to a length that a page can show."""
    distinct = dict.fromkeys(clipped(line, _SENTENCE_CHARACTERS) for line in lines)
    return sorted(distinct, key=lambda line: len(line) < 30)[:SENTENCES]


def direction(line: str) -> Literal["ltr", "rtl"]:
    """By the majority, since the first letter, which browsers go by, is often that of a foreign name."""
    classes = Counter(map(unicodedata.bidirectional, line))
    return "rtl" if classes["R"] + classes["AL"] > classes["L"] else "ltr"


def segments(encoder: Encoder, line: str, new: Container[int] = ()) -> list[Segment]:
    """The line's own text, cut where its tokens end. Tokens that share a character, or have none, go together."""
    groups: list[list[int]] = []
    ends, waiting = [0], []
    for i, start, end in encoder.spans(line):
        waiting.append(i)
        if start == end:
            continue
        if groups and start < ends[-1]:
            groups[-1] += waiting
            ends[-1] = max(ends[-1], end)
        else:
            groups.append(waiting)
            ends.append(end)
        waiting = []
    if not groups:
        return [Segment(text=line, tokens=len(waiting), kind="unknown")]
    groups[-1] += waiting
    ends[-1] = len(line)

    def kind(ids: list[int]) -> Literal["piece", "new", "bytes", "unknown"]:
        if encoder.unknown_id in ids:
            return "unknown"
        return "bytes" if any(map(encoder.is_byte, ids)) else "new" if any(i in new for i in ids) else "piece"

    return [Segment(text=line[ends[n] : ends[n + 1]], tokens=len(ids), kind=kind(ids)) for n, ids in enumerate(groups)]


def cut_sentences(encoder: Encoder, lines: Iterable[str]) -> list[Sample]:
    """A few lines from the start of a text, as one tokenizer cuts them."""
    start, size = [], 0
    for line in filter(str.strip, lines):
        start.append(line)
        if (size := size + len(line)) > 2 * PART_CHARACTERS:
            break
    return [Sample(direction=direction(line), after=segments(encoder, line)) for line in sentences(fair_part(start))]
