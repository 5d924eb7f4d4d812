"""One text in the student's tokens and in the teacher's, and the places at which both have read the same."""

import random
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

from tokengraft.model.text import Encoded, TextEncoder, is_phrase, shared_borders

Parts = Mapping[int, Sequence[int]]  # the teacher's tokens that spell each new one


@dataclass
class Example:
    student: list[int]
    teacher: list[int]
    borders: list[tuple[int, int]]  # how many tokens each has read
    kept: bool = False  # text on which the model is to stay as it was
    untaught: bool = False  # its own tokens are the whole target
    scored_from: int = 1  # the student's first token that is predicted
    true_from: int | None = None  # the student's first token that is learnt from the text, and not only the teacher
    unscored: set[int] = field(default_factory=set)  # tokens that only a prompt would have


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


def part_texts(parts: Parts, teacher: TextEncoder) -> dict[int, str]:
    return teacher.texts(sorted({part for spelling in parts.values() for part in spelling if part >= 0}))


class PhraseCuts:
    """A prompt may end inside a phrase, and the model must go on from there. So some phrases are read in two halves.

    `texts` are those of the teacher's tokens. `absent` are the pieces that the corpus has only inside longer ones,
    such as `"city": "` where each of its cities has a phrase. A new city needs that piece, so the model must write it.
    """

    def __init__(self, parts: Parts, texts: Mapping[int, str], absent: Collection[int] = ()) -> None:
        self._absent = absent
        self._parts, self._token_of = parts, {tuple(spelling): i for i, spelling in parts.items()}
        spelled = {i: [texts.get(part, "\ufffd") for part in spelling] for i, spelling in parts.items()}
        self.places: dict[int, list[int]] = {}  # in each phrase's parts, other than inside a word
        if any(is_phrase("".join(words)) for words in spelled.values()):
            for i, words in spelled.items():
                between = [n for n in range(1, len(words)) if _is_border(words[n - 1][-1:], words[n][:1])]
                if between and not any(part in parts for part in parts[i]):
                    self.places[i] = between

    def _halves(self, token: int, draw: random.Random) -> list[int]:
        places, spelling = self.places[token], tuple(self._parts[token])
        needed = [place for place in places if self._token_of.get(spelling[:place]) in self._absent]
        place = needed[-1] if needed and draw.random() < 0.5 else draw.choice(places)
        halves = spelling[:place], spelling[place:]
        return [i for half in halves for i in ([self._token_of[half]] if half in self._token_of else half)]

    def apply(self, one: Example, share: float, limit: int) -> Example:
        """With this share of its phrases cut. The model is not taught to write a first half, unless it is absent."""
        draw, taught = random.Random(hash(tuple(one.student))), dict(one.borders)
        cut = Example([], one.teacher, [], one.kept, one.untaught)
        places, room = [], limit - len(one.student)
        for n, token in enumerate(one.student):
            places.append(len(cut.student))
            tokens, read = [token], taught.get(n, -1)
            spelling = list(self._parts[token]) if token in self.places and draw.random() < share else []
            if 0 < len(spelling) <= room and read >= 0 and one.teacher[read : read + len(spelling)] == spelling:
                tokens = self._halves(token, draw)
                room -= len(tokens)
                if tokens[0] not in self._absent:
                    cut.unscored.add(len(cut.student))
            for inner in tokens[:-1]:
                cut.student.append(inner)
                read += len(self._parts.get(inner, [inner]))
                cut.borders.append((len(cut.student), read))
            cut.student.append(tokens[-1])
            if n + 1 in taught:
                cut.borders.append((len(cut.student), taught[n + 1]))
        places.append(len(cut.student))
        cut.scored_from = places[min(one.scored_from, len(one.student))]
        cut.true_from = one.true_from and places[min(one.true_from, len(one.student))]
        return cut


def _is_border(before: str, after: str) -> bool:
    return "\ufffd" not in before + after and before != " " and not (before + after).isalpha()
