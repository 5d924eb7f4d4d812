"""Which text each step reads, in the student's tokens and in the teacher's, and where both have read the same.

The whole order is fixed beforehand, so a resumed run reads the same.
"""

import random
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tokengraft.distill.settings import Recipe
from tokengraft.model.text import Encoded, TextEncoder, shared_borders

Parts = Mapping[int, Sequence[int]]  # the teacher's tokens that spell each new one


@dataclass
class Example:
    student: list[int]
    teacher: list[int]
    borders: list[tuple[int, int]]  # how many tokens each has read
    kept: bool = False  # text on which the model is to stay as it was
    repeated_at: int | None = None  # the student's token at which the text starts over


def align(student: Encoded, teacher: Encoded, parts: Parts) -> list[tuple[int, int]]:
    """The shared borders. Offsets give those between characters, and the parts those inside a character."""
    borders, read, taught = [], 0, 0
    for student_end, teacher_end in shared_borders(student, teacher):
        while read < student_end - 1:
            spelling = list(parts.get(student.ids[read], [student.ids[read]]))
            after = taught + len(spelling)
            if after >= teacher_end or teacher.ids[taught:after] != spelling:
                break
            read, taught = read + 1, after
            borders.append((read, taught))
        read, taught = student_end, teacher_end
        borders.append((read, taught))
    return borders


def example(
    student: Encoded, teacher: Encoded, parts: Parts, before: Sequence[int], after: Sequence[int], limit: int
) -> Example:
    """Between the special tokens that both share, and cut at a border where either would pass `limit` tokens."""
    room = limit - len(before) - len(after)
    inner = [border for border in align(student, teacher, parts) if max(border) <= room]
    read, taught = inner[-1] if inner else (0, 0)
    lead = len(before)
    borders = [(n, n) for n in range(1, lead + 1)]
    borders += [(lead + i, lead + j) for i, j in inner]
    borders += [(lead + read + n, lead + taught + n) for n in range(1, len(after) + 1)]
    return Example([*before, *student.ids[:read], *after], [*before, *teacher.ids[:taught], *after], borders)


class Window(NamedTuple):
    text: str
    ids: list[int]  # the student's, as they were in the passage
    kept: bool = False
    repeated: bool = False


def windows(passages: Sequence[str], encoder: TextEncoder, size: int) -> list[Window]:
    """The passages in stretches of up to `size` tokens."""
    found: list[Window] = []
    for at in range(0, len(passages), 1000):
        some = passages[at : at + 1000]
        for text, encoded in zip(some, encoder.encode(some), strict=True):
            found += _cut(text, encoded, size)
    return found


def _cut(text: str, encoded: Encoded, size: int) -> Iterator[Window]:
    ends = {count: end for end, count in encoded.borders().items()}
    start, first = 0, 0
    while first < len(encoded.ids):
        counts = [n for n in range(first + size, first, -1) if n in ends] or [min(n for n in ends if n > first)]
        at_space = [n for n in counts[: size // 4] if n == len(encoded.ids) or _is_gap(text, ends[n])]
        last = (at_space or counts)[0]
        stretch = text[start : ends[last]].lstrip("\n")
        # A line keeps its indentation. Elsewhere the tokenizer may add a space of its own.
        if start and "\n" not in text[start - 1 : start + 1]:
            stretch = stretch.lstrip(" ")
        if stretch.strip():
            yield Window(stretch, encoded.ids[first:last])
        start, first = ends[last], last


def _is_gap(text: str, at: int) -> bool:
    return any(character.isspace() for character in text[at - 1 : at + 1])


def _shuffled(items: Sequence[Window], draw: random.Random) -> Iterator[Window]:
    while True:
        yield from draw.sample(items, len(items))


def _balanced(pool: Sequence[Window], new: Collection[int], draw: random.Random) -> Iterator[Window]:
    """Every other window is drawn for the new piece that has been read least, against the root of its count."""
    holding: dict[int, list[Window]] = defaultdict(list)
    for window in pool:
        for i in sorted({i for i in window.ids if i in new}):
            holding[i].append(window)
    place = {i: n for n, i in enumerate(holding)}
    sources = [_shuffled(found, draw) for found in holding.values()]
    cost = np.array([len(found) for found in holding.values()]) ** -0.5
    read = cost / 2
    for window in _shuffled(pool, draw):
        for chosen in (window, next(sources[int(read.argmin())])):
            places = [place[i] for i in set(chosen.ids) if i in place]
            read[places] += cost[places]
            yield chosen


def plan(
    pool: Sequence[Window], kept: Sequence[Window], new: Collection[int], recipe: Recipe, tokens: int, step: int
) -> list[list[Window]]:
    """The windows of each step, about `step` tokens, until they are `tokens` in all."""
    draw = random.Random(0)
    target, replay = _balanced(pool, new, draw), _shuffled(kept, draw)
    steps: list[list[Window]] = []
    total = kept_total = 0
    while total < tokens:
        if kept and kept_total < recipe.kept * total:
            window = next(replay)
            kept_total += len(window.ids)
        else:
            window = next(target)._replace(repeated=draw.random() < recipe.repeated)
        # A step starts with the window that lies mostly past the last one's end.
        if total + len(window.ids) // 2 >= step * len(steps):
            steps.append([])
        steps[-1].append(window)
        total += len(window.ids)
    return steps
