"""What one batch of examples costs the student, for a causal model and for an encoder.

The teacher cannot tell a new token from its first part, so the tokens that start with the same part form a group,
named by the teacher's id for that part.
"""

import math
import random
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from itertools import accumulate, pairwise

import torch

from tokengraft.distill.sampling import Example, Parts
from tokengraft.distill.settings import Recipe
from tokengraft.distill.student import Student
from tokengraft.errors import TokengraftError
from tokengraft.model.comparing import surprisals

_NO_GROUP = -1
_REPEAT_START = 3  # tokens. Were the true ones learnt there, the model would learn to repeat its lines
_MASKED = 0.15
_VECTOR_WEIGHT = 4.0
_STRAY_WEIGHT = 20.0


class Groups:
    """`evicted` has the student's first token for each of the teacher's pieces that it lacks."""

    def __init__(self, parts: Parts, evicted: Mapping[int, int], size: int, device: torch.device) -> None:
        self.parts, self.size = parts, size
        first = {i: spelling[0] for i, spelling in parts.items() if spelling[0] != _NO_GROUP}
        shared = sorted(set(first.values()))
        members = first | {part: part for part in shared if part not in parts}
        moved = {old: first.get(new, new) for old, new in evicted.items() if old not in members.values()}
        self._first, self._moved = first, moved

        def tensor(values: Iterable[int]) -> torch.Tensor:
            return torch.tensor(list(values), dtype=torch.long, device=device)

        place = {group: n for n, group in enumerate(shared)}
        self.shared = tensor(shared)  # the groups that hold a new token
        self.members, self.group_of_member = tensor(members), tensor(place[group] for group in members.values())
        self.place_of = torch.full((size,), _NO_GROUP, device=device)
        self.place_of[self.members] = self.group_of_member
        self._from, self._to = tensor(moved), tensor(moved.values())
        self._unused = tensor(i for i in parts if i not in place)
        self._chances: dict[int, dict[int, float]] = {}

    def agree(self, student_token: int, teacher_token: int) -> bool:
        """Whether the two go on with the same group. With Unigram or phrases they may not."""
        if student_token in self.parts and student_token not in self._first:
            return False
        return self._first.get(student_token, student_token) == self._moved.get(teacher_token, teacher_token)

    def count_borders(self, texts: Sequence[Sequence[int]]) -> None:
        """Learn from the student's tokens how often a token ends before each group, and how often it runs on.

        After `th`, the teacher expects `e`. The student has read `th` only because no `e` follows, or it would have
        read `the`. Merges, scores and longest matches all decide that differently, and counts serve for each.
        """
        token_of = {tuple(spelling): i for i, spelling in self.parts.items()}
        runs_on: Counter[tuple[int, int]] = Counter()
        for i, count in Counter(i for ids in texts for i in ids if i in self._first).items():
            spelling = self.parts[i]
            for cut in range(1, len(spelling)):
                head = token_of.get(tuple(spelling[:cut]))
                if cut == 1 and spelling[0] not in self.parts:
                    head = spelling[0]
                if head is not None and spelling[cut] != _NO_GROUP:
                    runs_on[head, spelling[cut]] += count
        pairs = ((token, self._first.get(following, following)) for ids in texts for token, following in pairwise(ids))
        ends = Counter(pair for pair in pairs if pair in runs_on)
        self._chances = defaultdict(dict)
        for (token, group), count in runs_on.items():
            self._chances[token][group] = (ends[token, group] + 0.1) / (ends[token, group] + 0.1 + count)

    def from_teacher(self, logits: torch.Tensor, read: Sequence[int]) -> torch.Tensor:
        """Probabilities by group, given the student's token that was just read at each place."""
        chances = logits.softmax(1)
        if chances.shape[1] < self.size:
            chances = torch.nn.functional.pad(chances, (0, self.size - chances.shape[1]))
        found = [(n, *entry) for n, token in enumerate(read) for entry in self._chances.get(token, {}).items()]
        if found:
            places, groups, factors = zip(*found, strict=True)
            chances[list(places), list(groups)] *= chances.new_tensor(factors)
        chances.index_add_(1, self._to, chances[:, self._from])
        chances.index_fill_(1, self._unused, 0)
        return chances.div_(chances.sum(1, keepdim=True).clamp(min=1e-30))


@torch.no_grad()
def next_token_loss(
    logits: torch.Tensor, teacher: torch.Tensor, true: torch.Tensor, hard: torch.Tensor, groups: Groups
) -> tuple[torch.Tensor, torch.Tensor]:
    """The loss, and its gradient by the logits. `teacher` is overwritten.

    At each place it is the cross-entropy of the group, plus that of the true token within its group. The group's
    target is the true one with the weight `hard`, and the teacher's otherwise, so `hard` = 1 is plain training.
    The gradient is worked out here, because autograd would walk the whole vocabulary twice as often.
    """
    places, soft = torch.arange(len(true), device=true.device), 1 - hard
    log_chances = logits.log_softmax(1)
    members = log_chances[:, groups.members].double().exp()
    shared = members.new_zeros(len(true), len(groups.shared)).index_add_(1, groups.group_of_member, members)
    shared.clamp_(min=1e-300)

    # The loss is plain cross-entropy, plus `soft` times a cross-entropy to these weights by group.
    own = groups.place_of[true]
    in_shared = own >= 0
    by_group = teacher[:, groups.shared].double()
    by_group[places[in_shared], own[in_shared]] -= 1
    teacher.index_fill_(1, groups.members, 0)
    teacher[places[~in_shared], true[~in_shared]] -= 1
    difference = torch.einsum("pv,pv->p", teacher, log_chances) + (by_group * shared.log()).sum(1).float()
    loss = -(log_chances[places, true] + soft * difference).sum()

    teacher[:, groups.members] = ((by_group / shared)[:, groups.group_of_member] * members).float()
    gradient = log_chances.exp_().addcmul_(teacher, soft[:, None], value=-1)
    gradient[places, true] -= 1
    return loss, gradient


@torch.no_grad()
def stray_byte_loss(
    logits: torch.Tensor, true: torch.Tensor, new: torch.Tensor, continues: torch.Tensor
) -> tuple[torch.Tensor, torch.Tensor]:
    """The probability of the `new` tokens that would break a character, and its gradient by the logits.

    `continues` says of each id whether it starts inside a character. A new letter's row starts as the mean of its
    bytes' rows, so the model offers the whole letter where only its last byte may follow.
    """
    chances = logits.softmax(1)
    stray = chances[:, new] * (continues[new] != continues[true, None])
    total = stray.sum(1, keepdim=True)
    return total.sum(), chances.mul_(-total).index_add_(1, new, stray)


def state_loss(student: torch.Tensor, teacher: torch.Tensor) -> torch.Tensor:
    """The squared distance between states, relative to the teacher's norm."""
    student, teacher = student.float(), teacher.float()
    return ((student - teacher).square().sum(-1) / teacher.square().sum(-1).clamp(min=1e-12)).sum()


def span_means(states: torch.Tensor, ends: torch.Tensor) -> torch.Tensor:
    """The mean of the states up to each end, from the end before it."""
    sizes = ends.diff(prepend=ends.new_zeros(1))
    totals = states.new_zeros(len(ends), states.shape[1], dtype=torch.float32)
    return totals.index_add(0, torch.repeat_interleave(sizes), states.float()) / sizes[:, None]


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
