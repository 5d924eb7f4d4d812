"""The losses, each summed over its places."""

import torch

from tokengraft.distill.targets import Groups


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


def state_loss(student: torch.Tensor, teacher: torch.Tensor) -> torch.Tensor:
    """The squared distance between states, relative to the teacher's norm."""
    student, teacher = student.float(), teacher.float()
    return ((student - teacher).square().sum(-1) / teacher.square().sum(-1).clamp(min=1e-12)).sum()


def span_means(states: torch.Tensor, ends: torch.Tensor) -> torch.Tensor:
    """The mean of the states up to each end, from the end before it."""
    sizes = ends.diff(prepend=ends.new_zeros(1))
    totals = states.new_zeros(len(ends), states.shape[1], dtype=torch.float32)
    return totals.index_add(0, torch.repeat_interleave(sizes), states.float()) / sizes[:, None]
