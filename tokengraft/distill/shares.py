"""The output rows' start: each token of a group gets its share of the teacher's chance for the group.

The shares are counted in the whole corpus, of which the steps read a small part. Kept text has shares of its own, so
that a German piece does not start out likely in English.
"""

from collections import Counter
from collections.abc import Sequence

import torch
from accelerate.utils import broadcast

from tokengraft.distill.data import TrainingData
from tokengraft.distill.groups import Groups
from tokengraft.distill.losses import CausalLoss, Loss
from tokengraft.distill.student import Student

_LEAST_SHARE = 1e-3
_JUDGED = 4  # windows
_RIDGE = 0.1  # of the states' mean square. A tied row is an input too, so its change must be short


def log_shares(groups: Groups, texts: Sequence[Sequence[list[int]]]) -> torch.Tensor:
    """Of each member in its group, with a row for each kind of text. Each has the row before as its prior."""
    found, shares = [], torch.full((len(groups.members),), 0.5, device=groups.members.device)
    for rows in texts:
        counts = Counter(i for ids in rows for i in ids)
        counted = shares + shares.new_tensor([counts[i] for i in groups.members.tolist()])
        totals = shares.new_zeros(len(groups.shared)).index_add_(0, groups.group_of_member, counted)
        found.append(shares := counted / totals[groups.group_of_member])
    return torch.stack(found).clamp(min=_LEAST_SHARE).log()


def indicators(states: Sequence[torch.Tensor]) -> torch.Tensor:
    """For each kind of text, a direction along which its states are near 1, and the others' near 0."""
    joined = torch.cat(list(states)).float()
    wanted = torch.block_diag(*(joined.new_ones(len(one), 1) for one in states))
    products = joined @ joined.T
    products.diagonal().add_(_RIDGE * len(joined) * joined.square().mean())
    return torch.linalg.solve(products, wanted).T @ joined


def _shifts(student: Student, groups: Groups, data: TrainingData) -> tuple[torch.Tensor, torch.Tensor]:
    """The members that are trained, and what their rows lack."""
    model, is_trained = student.model, student.slots[groups.members] >= 0
    members, first_parts = groups.members[is_trained], groups.shared[groups.group_of_member[is_trained]]
    kinds = [False, True] if data.kept else [False]
    shares = log_shares(groups, [[one.ids for one in (data.kept if kept else data.pool)] for kept in kinds])
    with student.as_teacher():
        states = [model.states(data.probe(kept=kept, for_teacher=True)).last for kept in kinds]
        means = torch.stack([one.float().mean(0) for one in states])
        wanted = model.logits(means)[:, first_parts] + shares[:, is_trained]
    return members, (wanted - model.logits(means)[:, members]).T @ indicators(states) / model.scale


@torch.no_grad()
def share_out(loss: Loss, data: TrainingData) -> None:
    """Unless the mean rows do better, as where the base gives the corpus's language no chance at all."""
    student, rows = loss.student, loss.student.output_rows
    assert isinstance(loss, CausalLoss) and rows is not None
    examples, means = data.examples(data.held_out[:_JUDGED]), rows.clone()
    before, (members, shifts) = loss.held_out(examples), _shifts(student, loss.groups, data)
    rows[student.slots[members]] += shifts
    rows.copy_(broadcast(rows.data if loss.held_out(examples) < before else means))
