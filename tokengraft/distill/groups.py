"""The teacher's next-token distribution, in terms of the student's tokens.

The teacher cannot tell a new token from its first part, so the tokens that start with the same part form a group,
named by the teacher's id for that part.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from itertools import pairwise

import torch

from tokengraft.distill.alignment import Parts
from tokengraft.model.running import on_device

_NO_GROUP = -1
_STEP_BELOW = 0.002  # the share of a part's uses in which it is a token of its own


class Groups:
    """`evicted` has the student's first token for each of the teacher's pieces that it lacks.

    `continuing` are the student's ids that start inside a character.
    """

    def __init__(
        self, parts: Parts, evicted: Mapping[int, int], continuing: Collection[int], size: int, device: torch.device
    ) -> None:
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
        self._continuing = set(continuing)
        self.continues = torch.zeros(size, device=device).index_fill_(0, tensor(continuing), 1)
        self.is_step = torch.zeros(size, device=device)  # to a letter, and never the end of a token in the text

    def agree(self, student_token: int, teacher_token: int) -> bool:
        """Whether the two go on with the same group. With Unigram or phrases they may not."""
        if student_token in self.parts and student_token not in self._first:
            return False
        return self._first.get(student_token, student_token) == self._moved.get(teacher_token, teacher_token)

    def count_borders(self, texts: Sequence[Sequence[int]], cut: Mapping[int, float] | None = None) -> None:
        """Learn from the student's tokens how often a token ends before each group, and how often it runs on.

        After `th`, the teacher expects `e`. The student has read `th` only because no `e` follows, or it would have
        read `the`. Merges, scores and longest matches all decide that differently, and counts serve for each.
        `cut` has the share of each phrase's uses in which it is read in halves.
        """
        token_of = {tuple(spelling): i for i, spelling in self.parts.items()}
        runs_on: Counter[tuple[int, int]] = Counter()
        halved: dict[tuple[int, int], float] = defaultdict(float)
        counts = Counter(i for ids in texts for i in ids)
        for i in self._first.keys() & counts.keys():
            spelling = self.parts[i]
            for at in range(1, len(spelling)):
                head = token_of.get(tuple(spelling[:at]))
                if at == 1 and spelling[0] not in self.parts:
                    head = spelling[0]
                if head is not None and spelling[at] != _NO_GROUP:
                    runs_on[head, spelling[at]] += counts[i]
                    halved[head, spelling[at]] += counts[i] * (cut or {}).get(i, 0)
        pairs = ((token, self._first.get(following, following)) for ids in texts for token, following in pairwise(ids))
        ends = Counter(pair for pair in pairs if pair in runs_on)
        self._chances = defaultdict(dict)
        inside: Counter[int] = Counter()
        for (token, group), count in sorted(runs_on.items()):
            inside[token] += count * (group in self._continuing)
            self._chances[token][group] = (ends[token, group] + 0.1 + halved[token, group]) / (
                ends[token, group] + 0.1 + count
            )
        self.is_step[[token for token, count in inside.items() if counts[token] < _STEP_BELOW * count]] = 1

    def from_teacher(self, logits: torch.Tensor, read: Sequence[int]) -> torch.Tensor:
        """Probabilities by group, given the student's token that was just read at each place."""
        chances = logits.softmax(1)
        if chances.shape[1] < self.size:
            chances = torch.nn.functional.pad(chances, (0, self.size - chances.shape[1]))
        found = [(n, *entry) for n, token in enumerate(read) for entry in self._chances.get(token, {}).items()]
        if found:
            places, groups, factors = zip(*found, strict=True)
            where = on_device(places, chances.device), on_device(groups, chances.device)
            chances[where] *= on_device(factors, chances.device, chances.dtype)
        chances.index_add_(1, self._to, chances[:, self._from])
        chances.index_fill_(1, self._unused, 0)
        return chances.div_(chances.sum(1, keepdim=True).clamp(min=1e-30))
