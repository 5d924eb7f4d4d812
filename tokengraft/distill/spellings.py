"""Which token of a group comes next, by the teacher's guesses along the true one.

After `th` the teacher's next guess tells `the` from `this`, and after `the` it tells `then` from `there`. It has read
the text anyway, so each place teaches the whole group, where the true token alone would teach one of them.
"""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence

import torch

END = -2  # in place of a part, where a token ends
Choice = tuple[int, int, int, int]  # a prefix, the teacher's place after it, the part that follows, and the true prefix


class Spellings:
    """A tree of the prefixes of the members' spellings. A token is the prefix that has `END` last."""

    def __init__(self, spellings: Mapping[int, Sequence[int]], device: torch.device) -> None:
        self._paths: dict[int, list[int]] = {}
        self._nodes: dict[tuple[int, ...], int] = {}
        for token, spelling in spellings.items():
            ended = (*spelling, END)
            self._paths[token] = [self._nodes.setdefault(ended[: n + 1], len(self._nodes)) for n in range(len(ended))]
        self._spellings, self._children = spellings, defaultdict[int, int](int)
        parents = [self._nodes.get(prefix[:-1], node) for prefix, node in self._nodes.items()]
        for prefix, parent in zip(self._nodes, parents, strict=True):
            self._children[parent] += len(prefix) > 1

        def tensor(values: Sequence[int]) -> torch.Tensor:
            return torch.tensor(values, dtype=torch.long, device=device)

        self._parent, self._part = tensor(parents), tensor([prefix[-1] for prefix in self._nodes])
        self._is_child = self._parent != tensor(range(len(parents)))
        self._members = tensor([token for token, path in self._paths.items() for _ in path])
        self._prefixes = tensor([node for path in self._paths.values() for node in path])
        self._runs_on = (self._part >= 0).float()

    def set_runs_on(self, shares: Mapping[tuple[int, int], float]) -> None:
        """For a token and the part that follows it, the share of their uses in which a longer token holds both."""
        nodes = [self._nodes[*self._spellings[token], part] for token, part in shares]
        self._runs_on[nodes] = self._runs_on.new_tensor(list(shares.values()))

    def choices(self, token: int, teacher: Sequence[int], start: int, offset: int) -> list[Choice] | None:
        """Those on the way to a token that the teacher reads from `start`, or None if it reads other parts there.

        `offset` is the place of the teacher's row in its batch.
        """
        if token not in self._paths:
            return []
        spelling, path = list(self._spellings[token]), self._paths[token]
        read = [*teacher[start : start + len(spelling) + 1], END]
        if read[: len(spelling)] != spelling:
            return None
        steps = [n for n in range(len(spelling)) if self._children[path[n]] > 1]
        return [(path[n], offset + start + n, read[n + 1], path[n + 1]) for n in steps]

    def divergence(
        self, log_chances: torch.Tensor, choices: torch.Tensor, teacher: Callable[[torch.Tensor], torch.Tensor]
    ) -> torch.Tensor:
        """At each place, summed over its `choices`, which have that place first. `teacher` gives its logits."""
        masses = log_chances.new_zeros(len(log_chances), len(self._nodes), dtype=torch.double)
        masses = masses.index_add(1, self._prefixes, log_chances[:, self._members].double().exp())
        logs = masses.clamp(min=1e-300).log().float()
        weights, entropy = torch.zeros_like(logs), logs.new_zeros(len(logs))
        for some in choices.split(len(logs)):  # so that no more logits are held than the student's
            places, prefixes, taught, following, true = some.T
            target = self._target(teacher(taught).softmax(1), prefixes, following, true)
            weights.index_add_(0, places, target)
            entropy.index_add_(0, places, torch.special.entr(target).sum(1))
        return torch.linalg.vecdot(weights, logs[:, self._parent] - logs) - entropy

    def _target(
        self, chances: torch.Tensor, prefixes: torch.Tensor, following: torch.Tensor, true: torch.Tensor
    ) -> torch.Tensor:
        """Whether the token runs on into a part is known for the part that follows, and counted for the others."""
        is_open = (self._parent == prefixes[:, None]) & self._is_child
        is_true = torch.zeros_like(is_open).scatter_(1, true[:, None], True)
        runs_on = torch.where(self._part == following[:, None], is_true, self._runs_on)
        target = chances[:, self._part.clamp(min=0)] * runs_on * (is_open & (self._part >= 0))
        target += (1 - target.sum(1, keepdim=True)).clamp(min=0) * (is_open & (self._part == END))
        target += 1e-20 * is_true  # for a teacher that gives none of them a chance
        return target / target.sum(1, keepdim=True)
