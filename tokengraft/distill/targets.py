"""From the teacher's next token to a target for the student's.

The teacher cannot tell a new token from its first part, so the tokens that start with the same part form a group,
named by the teacher's id for that part.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from itertools import pairwise

import torch

from tokengraft.distill.alignment import Parts

_NO_GROUP = -1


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
