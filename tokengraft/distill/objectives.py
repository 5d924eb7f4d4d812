"""What one batch of examples costs the student, for a causal model and for an encoder."""

import math
import random
from collections.abc import Collection, Sequence
from itertools import accumulate

import torch

from tokengraft.distill.alignment import Example
from tokengraft.distill.settings import Recipe
from tokengraft.distill.student import Student
from tokengraft.distill.targets import Groups, next_token_loss, span_means, state_loss, stray_byte_loss
from tokengraft.errors import TokengraftError
from tokengraft.model.scoring import surprisals

_REPEAT_START = 3  # tokens. Were the true ones learnt there, the model would learn to repeat its lines
_MASKED = 0.15
_VECTOR_WEIGHT = 4.0
_STRAY_WEIGHT = 20.0


def _depths(student: Student, shares: Sequence[float]) -> list[int]:
    return sorted({math.ceil(share * student.model.config.num_hidden_layers) for share in shares})


def _starts(rows: Sequence[list[int]]) -> list[int]:
    return list(accumulate((len(row) for row in rows[:-1]), initial=0))


class CausalObjective:
    measure = "bits per token"

    def __init__(self, student: Student, groups: Groups, recipe: Recipe, continuing: Collection[int]) -> None:
        """`continuing` are the student's ids that start inside a character."""
        self.student, self.groups, self.recipe = student, groups, recipe
        self.continues = torch.zeros(student.size, dtype=torch.bool, device=student.model.device)
        self.continues[list(continuing)] = True
        self.layers = _depths(student, (0.25, 0.5, 0.75)) if recipe.states else []

    def _hard(self, example: Example, read: int) -> float:
        """The first token is left to the teacher, or the model would learn that every text is in the new language."""
        starts_over = example.repeated_at is not None and 0 <= read - example.repeated_at < _REPEAT_START
        if example.kept or starts_over or read <= len(self.student.model.start):
            return 0.0
        return self.recipe.hard

    def backward(self, examples: Sequence[Example]) -> float:
        """Add the gradient of the summed loss, and return that loss."""
        model = self.student.model
        students, teachers = [one.student for one in examples], [one.teacher for one in examples]
        places, taught, hard, weights, borders = [], [], [], [], []
        for one, at, teacher_at in zip(examples, _starts(students), _starts(teachers), strict=True):
            shared = dict(one.borders)
            # The first state is the same in both, and far larger than the rest.
            borders += [(at + i - 1, teacher_at + j - 1) for i, j in one.borders[1:]]
            for read in range(1, len(one.student)):
                j = shared.get(read)
                usable = j is not None and self.groups.agree(one.student[read], one.teacher[j])
                places.append(at + read - 1)
                taught.append(teacher_at + (j or 1) - 1)
                hard.append(self._hard(one, read) if usable else 1.0)
                weights.append(self.recipe.kept_weight if one.kept else 1.0)
        with self.student.as_teacher():
            teacher = model.states(teachers, self.layers)
        student = model.states(students, self.layers)

        ids = [i for row in students for i in row]
        read_ids, true = [ids[n] for n in places], torch.tensor([ids[n + 1] for n in places], device=model.device)
        last = student.last[places]
        # The head's gradient is taken a few places at a time, and then passed through the model at once.
        gradients, total = [], 0.0
        for chunk in model.chunks(len(places)):
            with self.student.old_rows():
                target = self.groups.from_teacher(model.logits(teacher.last[taught[chunk]]), read_ids[chunk])
            states = last[chunk].detach().requires_grad_()
            logits = model.logits(states)
            loss, gradient = next_token_loss(logits, target, true[chunk], logits.new_tensor(hard[chunk]), self.groups)
            if self.continues.any():
                stray, slope = stray_byte_loss(logits, true[chunk], self.student.ids, self.continues)
                loss += _STRAY_WEIGHT * stray
                gradient.add_(slope, alpha=_STRAY_WEIGHT)
            logits.backward(gradient.mul_(logits.new_tensor(weights[chunk])[:, None]))
            gradients.append(states.grad)
            total += float(loss)

        here, there = [i for i, _ in borders], [j for _, j in borders]
        pairs = zip(student.layers, teacher.layers, strict=True)
        distance = sum(state_loss(ours[here], theirs[there]) for ours, theirs in pairs) * self.recipe.states
        ((last * torch.cat(gradients)).float().sum() + distance).backward()
        return total + float(torch.as_tensor(distance).detach())

    def held_out_loss(self, examples: Sequence[Example]) -> float:
        bits = torch.cat(surprisals(self.student.model, [one.student for one in examples]))
        return float(bits.mean())


class EncoderObjective:
    def __init__(self, student: Student, recipe: Recipe) -> None:
        self.student, self.recipe = student, recipe
        self.layers = _depths(student, (0.25, 0.5, 0.75, 1))
        self.measure = "loss per token" if student.model.kind == "masked" else "cosine distance to the base"
        self.mask = None
        if student.model.kind == "masked":
            self.mask = student.model.tokens.rows.get(student.model.special_token("mask") or "")
            if self.mask is None:
                raise TokengraftError("The tokenizer has no mask token. Name it as mask_token in its config.")

    def _masked(self, one: Example) -> tuple[list[int], list[int], list[tuple[int, int | None]]]:
        """Both rows with whole spans masked, and each masked place with the teacher's, where both have one token."""
        student, teacher, places = list(one.student), list(one.teacher), []
        if self.mask is None:
            return student, teacher, []
        draw, special = random.Random(hash(tuple(one.student))), self.student.model.tokens.added
        for (i, j), (student_end, teacher_end) in zip([(0, 0), *one.borders], one.borders, strict=False):
            if draw.random() < _MASKED and teacher[j] not in special:
                same = student[i:student_end] == teacher[j:teacher_end]
                places += [(n, j + n - i if same else None) for n in range(i, student_end)]
                student[i:student_end] = [self.mask] * (student_end - i)
                teacher[j:teacher_end] = [self.mask] * (teacher_end - j)
        return student, teacher, places

    def backward(self, examples: Sequence[Example]) -> float:
        """Return the summed loss, and add its gradient unless gradients are off."""
        model = self.student.model
        students, teachers, masked = zip(*map(self._masked, examples), strict=True)
        with self.student.as_teacher():
            teacher = model.states(teachers, self.layers)
        student = model.states(students, self.layers)
        starts = list(zip(examples, _starts(students), _starts(teachers), strict=True))
        ends = [(at + i, teacher_at + j) for one, at, teacher_at in starts for i, j in one.borders]
        here, there = torch.tensor(ends, device=model.device).T
        pairs = zip(student.layers, teacher.layers, strict=True)
        spans = sum(state_loss(span_means(ours, here), span_means(theirs, there)) for ours, theirs in pairs)
        # A vector stands for all of its text's tokens.
        vectors = state_loss(student.vectors, teacher.vectors) * len(student.last) / len(examples)
        distance = self.recipe.states * spans / len(self.layers) + _VECTOR_WEIGHT * vectors

        places, taught, true = [], [], []
        for (one, at, teacher_at), found in zip(starts, masked, strict=True):
            places += [at + i for i, _ in found]
            taught += [-1 if j is None else teacher_at + j for _, j in found]
            true += [one.student[i] for i, _ in found]
        total, last = float(distance.detach()), student.last[places]
        for chunk in model.chunks(len(places)):
            states = last[chunk].detach().requires_grad_()
            target = self._masked_targets(teacher.last, taught[chunk], true[chunk])
            loss = torch.nn.functional.cross_entropy(model.logits(states), target, reduction="sum")
            total += float(loss.detach())
            if torch.is_grad_enabled():
                loss.backward()
                distance = distance + (last[chunk] * states.grad).float().sum()
        if torch.is_grad_enabled():
            distance.backward()
        return total

    def _masked_targets(self, teacher: torch.Tensor, taught: list[int], true: list[int]) -> torch.Tensor:
        """The teacher's guess where the token is an old one. It cannot guess a new one, so there it is the true one."""
        with self.student.old_rows():
            logits = self.student.model.logits(teacher[taught])
        logits = torch.nn.functional.pad(logits, (0, self.student.size - logits.shape[1]))
        target = logits.index_fill_(1, self.student.ids, -torch.inf).softmax(1)
        for place, (j, token) in enumerate(zip(taught, true, strict=True)):
            if j < 0:
                target[place] = 0
                target[place, token] = 1
        return target

    @torch.no_grad()
    def held_out_loss(self, examples: Sequence[Example]) -> float:
        model = self.student.model
        if model.kind == "masked":
            return self.backward(examples) / sum(len(one.student) for one in examples)
        with self.student.as_teacher():
            teacher = model.states([one.teacher for one in examples]).vectors
        student = model.states([one.student for one in examples]).vectors
        return float(1 - torch.cosine_similarity(student, teacher).mean())
