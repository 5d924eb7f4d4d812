"""What a batch costs the student: modules for a causal model and for an encoder, which return the summed loss."""

import math
from collections.abc import Callable, Sequence
from functools import partial

import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

from tokengraft.distill.alignment import Example
from tokengraft.distill.collating import UNTAUGHT, Batch, CausalBatch, collate_causal, collate_encoder
from tokengraft.distill.config import DistillConfig
from tokengraft.distill.groups import Groups
from tokengraft.distill.student import Student
from tokengraft.errors import TokengraftError
from tokengraft.model.running import States


def next_token_loss(
    log_chances: torch.Tensor, teacher: torch.Tensor, true: torch.Tensor, ce_weights: torch.Tensor, groups: Groups
) -> torch.Tensor:
    """At each place, the divergence from the teacher's groups, plus the cross-entropy of the true token in its group.

    With the weight `ce_weights` the group's target is the true one, so a weight of 1 is plain training.
    """
    members = log_chances[:, groups.members].double().exp()
    # One more column is read by the true tokens that are in no shared group.
    shared = members.new_zeros(len(true), len(groups.shared) + 1).index_add(1, groups.group_of_member, members)
    shared = shared.clamp(min=1e-300).log().float()
    places, own = torch.arange(len(true), device=true.device), groups.place_of[true]
    true_token = log_chances[places, true]
    true_group = torch.where(own >= 0, shared[places, own], true_token)

    alone = torch.linalg.vecdot(teacher.index_fill(1, groups.members, 0), log_chances)
    together = torch.linalg.vecdot(teacher[:, groups.shared], shared[:, :-1])
    divergence = torch.linalg.vecdot(teacher, teacher.clamp(min=1e-30).log_()) - alone - together
    return (1 - ce_weights) * (divergence + true_group) - true_token


def stray_byte_loss(log_chances: torch.Tensor, true: torch.Tensor, groups: Groups) -> torch.Tensor:
    """At each place, the probability of the tokens that would break a character, or leave it half written.

    A new letter's row starts as the mean of its bytes' rows, so the model offers the whole letter where only its last
    byte may follow. After half a letter it would be lost, as the text never shows it one.
    """
    continuing, steps = (log_chances.exp() @ torch.stack([groups.continues, groups.is_step], 1)).T
    return (groups.continues[true] - continuing).abs() + steps * (1 - groups.is_step[true])


def _distances(student: torch.Tensor, teacher: torch.Tensor) -> torch.Tensor:
    student, teacher = student.float(), teacher.float()
    return (student - teacher).square().sum(-1) / teacher.square().sum(-1).clamp(min=1e-12)


def state_loss(student: torch.Tensor, teacher: torch.Tensor) -> torch.Tensor:
    """The squared distance between states, relative to the teacher's norm."""
    return _distances(student, teacher).sum()


def bounded_state_loss(student: torch.Tensor, teacher: torch.Tensor, weights: torch.Tensor) -> torch.Tensor:
    """The same up to a distance of 1, and its logarithm beyond.

    A causal model's first state can be hundreds of times as large as the rest. Should the student make another such,
    that one place would outweigh thousands of steps in Adam's moments.
    """
    distances = _distances(student, teacher)
    return (weights * (distances.clamp(max=1) + distances.clamp(min=1).log())).sum()


def span_means(states: torch.Tensor, ends: torch.Tensor) -> torch.Tensor:
    """The mean of the states up to each end, from the end before it."""
    sizes = ends.diff(prepend=ends.new_zeros(1))
    totals = states.new_zeros(len(ends), states.shape[1], dtype=torch.float32)
    return totals.index_add(0, torch.repeat_interleave(sizes, output_size=len(states)), states.float()) / sizes[:, None]


class Loss(nn.Module):
    """Its parameters are the student's, so accelerate can wrap it."""

    measure = "loss per token"  # what `held_out` gives

    def __init__(self, student: Student, config: DistillConfig, depths: Sequence[float]) -> None:
        super().__init__()
        self.student, self.model, self.config = student, student.model, config
        self.network, self.rows = student.model.network, nn.ParameterList(student.spreads)
        self.adapters = nn.ModuleList(student.adapters.values())
        self.layers = sorted({math.ceil(share * student.model.config.num_hidden_layers) for share in depths})

    def collate(self, examples: Sequence[Example]) -> Batch:
        raise NotImplementedError

    def held_out(self, examples: Sequence[Example]) -> float:
        return float(self(self.collate(examples))) / sum(len(one.student) for one in examples)

    def _states(self, batch: Batch) -> tuple[States, States]:
        # The teacher's pass is the longer. While a GPU is at it, the calls of the loss can be made.
        student = self.model.states(batch.students, self.layers)
        with self.student.as_teacher():
            return student, self.model.states(batch.teachers, self.layers)

    def _in_chunks(self, loss_of: Callable[[slice], torch.Tensor], places: int) -> torch.Tensor | int:
        """Logits are held for one chunk at a time. The last chunk's are kept, and the others' made again."""
        if not places:
            return 0
        *others, last = self.model.chunks(places)
        return sum(checkpoint(loss_of, chunk, use_reentrant=False) for chunk in others) + loss_of(last)

    def _teachers_logits(self, states: torch.Tensor) -> torch.Tensor:
        with self.student.old_rows(), torch.no_grad():
            return self.model.logits(states)


class CausalLoss(Loss):
    def __init__(self, student: Student, config: DistillConfig, groups: Groups) -> None:
        super().__init__(student, config, (0.25, 0.5, 0.75) if config.hidden_weight else ())
        self.groups = groups

    def collate(self, examples: Sequence[Example]) -> CausalBatch:
        return collate_causal(examples, self.groups, self.config, self.model.device)

    def forward(self, batch: CausalBatch) -> torch.Tensor:
        student, teacher = self._states(batch)
        here, there = batch.borders.T
        pairs = zip(student.layers, teacher.layers, strict=True)
        distance = sum(bounded_state_loss(ours[here], theirs[there], batch.border_weights) for ours, theirs in pairs)
        tokens = self._in_chunks(partial(self._next_tokens, batch, student.last, teacher.last), len(batch.places))
        return tokens + self.config.hidden_weight * distance

    def _next_tokens(self, batch: CausalBatch, ours: torch.Tensor, theirs: torch.Tensor, chunk: slice) -> torch.Tensor:
        target = self.groups.from_teacher(self._teachers_logits(theirs[batch.taught[chunk]]), batch.read[chunk])
        log_chances, true = self.model.logits(ours[batch.places[chunk]]).log_softmax(1), batch.true[chunk]
        losses = next_token_loss(log_chances, target, true, batch.ce_weights[chunk], self.groups)
        losses = losses + self.config.stray_weight * stray_byte_loss(log_chances, true, self.groups)
        return losses @ batch.weights[chunk]


class EncoderLoss(Loss):
    def __init__(self, student: Student, config: DistillConfig) -> None:
        super().__init__(student, config, (0.25, 0.5, 0.75, 1))
        self.mask = None
        if self.model.kind == "sentence":
            self.measure = "cosine distance to the base"
        elif (mask := self.model.tokens.rows.get(self.model.special_token("mask") or "")) is None:
            raise TokengraftError("The tokenizer has no mask token. Name it as mask_token in its config.")
        else:
            self.mask = mask

    def collate(self, examples: Sequence[Example]) -> Batch:
        return collate_encoder(examples, self.mask, self.model.tokens.added, self.model.device)

    def forward(self, batch: Batch) -> torch.Tensor:
        student, teacher = self._states(batch)
        here, there = batch.borders.T
        pairs = zip(student.layers, teacher.layers, strict=True)
        spans = sum(state_loss(span_means(ours, here), span_means(theirs, there)) for ours, theirs in pairs)
        masked = self._in_chunks(partial(self._masked_tokens, batch, student.last, teacher.last), len(batch.places))
        vectors = state_loss(student.vectors, teacher.vectors)
        return masked + self.config.hidden_weight * spans / len(self.layers) + self.config.vector_weight * vectors

    def _masked_tokens(self, batch: Batch, ours: torch.Tensor, theirs: torch.Tensor, chunk: slice) -> torch.Tensor:
        """The teacher's guess where the token is an old one. It cannot guess a new one, so there it is the true one."""
        taught, size = batch.taught[chunk], self.student.size
        logits = self._teachers_logits(theirs[taught])
        logits = nn.functional.pad(logits, (0, size - logits.shape[1])).index_fill_(1, self.student.ids, -torch.inf)
        true = torch.zeros_like(logits).scatter_(1, batch.true[chunk, None], 1)
        target = torch.where(taught[:, None] == UNTAUGHT, true, logits.softmax(1))
        return nn.functional.cross_entropy(self.model.logits(ours[batch.places[chunk]]), target, reduction="sum")

    def held_out(self, examples: Sequence[Example]) -> float:
        if self.mask is not None:
            return super().held_out(examples)
        student, teacher = self._states(self.collate(examples))
        return float(1 - torch.cosine_similarity(student.vectors, teacher.vectors).mean())
