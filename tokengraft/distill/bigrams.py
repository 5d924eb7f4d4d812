"""Which token of a group comes next, by the corpus's counts. The teacher cannot say.

A run reads a small part of the corpus, and meets a typical new token a few dozen times. The counts are of all of it.
"""

from collections.abc import Sequence
from itertools import chain

import torch

from tokengraft.distill.groups import Groups

_PRIOR = 5.0  # the weight of a group's overall shares, in occurrences


class Bigrams:
    """`texts` are in the student's tokens."""

    def __init__(self, texts: Sequence[Sequence[int]], groups: Groups) -> None:
        self._groups, device, count = groups, groups.members.device, len(groups.members)
        column = torch.full((groups.size,), -1, device=device)
        column[groups.members] = torch.arange(count, device=device)
        before, after = (
            torch.tensor(list(chain.from_iterable(ids[part] for ids in texts)), dtype=torch.long, device=device)
            for part in (slice(-1), slice(1, None))
        )
        pairs = torch.stack([before, column[after]])[:, column[after] >= 0]
        ones = torch.ones(pairs.shape[1], device=device)
        self._counts = torch.sparse_coo_tensor(pairs, ones, (groups.size, count), check_invariants=False).coalesce()
        self._overall = self._in_groups(pairs[1].bincount(minlength=count)[None] + 0.1)

    def _in_groups(self, counts: torch.Tensor) -> torch.Tensor:
        group = self._groups.group_of_member
        return counts / counts.new_zeros(len(counts), len(self._groups.shared)).index_add_(1, group, counts)[:, group]

    def shares(self, read: Sequence[int]) -> torch.Tensor:
        """After each of these tokens, each member's share of its group."""
        rows = torch.tensor(read, device=self._overall.device)
        return self._in_groups(self._counts.index_select(0, rows).to_dense() + _PRIOR * self._overall)
