"""One text in the student's tokens and in the teacher's, and the places at which both have read the same."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from tokengraft.model.text import Encoded, shared_borders

Parts = Mapping[int, Sequence[int]]  # the teacher's tokens that spell each new one


@dataclass
class Example:
    student: list[int]
    teacher: list[int]
    borders: list[tuple[int, int]]  # how many tokens each has read
    kept: bool = False  # text on which the model is to stay as it was
    scored_from: int = 1  # the student's first token that is predicted
    true_from: int | None = None  # the student's first token that is learnt from the text, and not only the teacher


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
    student: Encoded,
    teacher: Encoded,
    parts: Parts,
    before: Sequence[int],
    after: Sequence[int],
    limits: tuple[int, int],
) -> Example:
    """Between the special tokens that both share, and cut at a border where either would pass its limit."""
    ours, theirs = (limit - len(before) - len(after) for limit in (min(limits), limits[1]))
    inner = [(i, j) for i, j in align(student, teacher, parts) if i <= ours and j <= theirs]
    read, taught = inner[-1] if inner else (0, 0)
    lead = len(before)
    borders = [(n, n) for n in range(1, lead + 1)]
    borders += [(lead + i, lead + j) for i, j in inner]
    borders += [(lead + read + n, lead + taught + n) for n in range(1, len(after) + 1)]
    return Example([*before, *student.ids[:read], *after], [*before, *teacher.ids[:taught], *after], borders)
