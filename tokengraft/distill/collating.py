"""From aligned examples to the tensors that a loss needs. Places count through a batch's rows, laid end to end."""

import random
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from itertools import accumulate

import torch

from tokengraft.distill.alignment import Example
from tokengraft.distill.config import DistillConfig
from tokengraft.distill.groups import Groups
from tokengraft.model.running import on_device

_MASKED = 0.15
UNTAUGHT = -1  # in place of the teacher's place, where it has no guess of the student's token


@dataclass
class Batch:
    students: list[list[int]]
    teachers: list[list[int]]
    borders: torch.Tensor  # a row for each: the student's place, and the teacher's
    places: torch.Tensor  # at which the student predicts a token
    taught: torch.Tensor  # the teacher's place for each
    true: torch.Tensor


@dataclass
class CausalBatch(Batch):
    read: list[int]  # the student's token at each place
    border_weights: torch.Tensor
    ce_weights: torch.Tensor
    weights: torch.Tensor


def _starts(rows: Sequence[list[int]]) -> list[int]:
    return list(accumulate((len(row) for row in rows[:-1]), initial=0))


def collate_causal(
    examples: Sequence[Example], groups: Groups, config: DistillConfig, device: torch.device
) -> CausalBatch:
    students, teachers = [one.student for one in examples], [one.teacher for one in examples]
    borders, border_weights, places, taught, ce_weights, weights = [], [], [], [], [], []
    for one, at, teacher_at in zip(examples, _starts(students), _starts(teachers), strict=True):
        shared = dict(one.borders)
        # The state of a text's start token is the same in both.
        held, weight = (one.borders[1:], 1.0) if len(one.student) > 1 else (one.borders, config.first_weight)
        borders += [(at + i - 1, teacher_at + j - 1) for i, j in held]
        border_weights += [weight] * len(held)
        for read in range(one.scored_from, len(one.student)):
            if read in one.unscored:
                continue
            j = shared.get(read)
            places.append(at + read - 1)
            taught.append(teacher_at + (j or 1) - 1)
            weights.append(config.kept_weight if one.kept else 1.0)
            if j is None or one.untaught or not groups.agree(one.student[read], one.teacher[j]):
                ce_weights.append(1.0)
            else:
                ce_weights.append(config.ce_weight if one.true_from is not None and read >= one.true_from else 0.0)
    ids = [i for row in students for i in row]
    return CausalBatch(
        students,
        teachers,
        on_device(borders, device).reshape(-1, 2),
        on_device(places, device),
        on_device(taught, device),
        true=on_device([ids[n + 1] for n in places], device),
        read=[ids[n] for n in places],
        border_weights=torch.tensor(border_weights, dtype=torch.float32, device=device),
        ce_weights=torch.tensor(ce_weights, device=device),
        weights=torch.tensor(weights, dtype=torch.float32, device=device),
    )


def collate_encoder(
    examples: Sequence[Example], mask: int | None, special: Collection[int], device: torch.device
) -> Batch:
    """With a mask token, whole spans are masked in both rows. The borders are the ends of spans."""
    students, teachers = [list(one.student) for one in examples], [list(one.teacher) for one in examples]
    borders, true = [], []
    places: list[int] = []
    taught: list[int] = []
    for n, (one, at, teacher_at) in enumerate(zip(examples, _starts(students), _starts(teachers), strict=True)):
        borders += [(at + i, teacher_at + j) for i, j in one.borders]
        draw = random.Random(hash(tuple(one.student)))
        for (i, j), (student_end, teacher_end) in zip([(0, 0), *one.borders], one.borders, strict=False):
            if mask is None or draw.random() >= _MASKED or one.teacher[j] in special:
                continue
            span = one.student[i:student_end]
            same = span == one.teacher[j:teacher_end]
            places += range(at + i, at + student_end)
            taught += range(teacher_at + j, teacher_at + teacher_end) if same else [UNTAUGHT] * len(span)
            true += span
            students[n][i:student_end] = [mask] * len(span)
            teachers[n][j:teacher_end] = [mask] * (teacher_end - j)
    return Batch(students, teachers, *(on_device(values, device) for values in (borders, places, taught, true)))
