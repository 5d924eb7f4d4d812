"""The loop: Adam over the planned steps, shared among accelerate's processes, keeping the best checkpoint."""

import math
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from itertools import accumulate

import torch
from accelerate import Accelerator

from tokengraft.distill.alignment import Example
from tokengraft.distill.data import TrainingData
from tokengraft.distill.losses import Loss
from tokengraft.distill.optimizer import Optimizer
from tokengraft.distill.sampling import token_count
from tokengraft.distill.state import Progress, load_state, save_state
from tokengraft.errors import TokengraftError
from tokengraft.metrics.models import Checked
from tokengraft.progress import show_curve, working

CHECKS = 8
SAVE_SECONDS = 120
_WARM_UP = 5


def rate_at(step: int, steps: int) -> float:
    """A short warm-up, and a linear decay over the second half."""
    return min((step + 1) / _WARM_UP, 1, 2 * (steps - step) / steps)


def best_of(curve: Sequence[Checked]) -> Checked:
    """By the held-out loss and that on the kept text together. The start is among them, and wins a tie."""
    no_worse = [point for point in curve if point.held_out <= curve[0].held_out]
    return min(no_worse, key=lambda point: point.held_out + (point.kept or 0))


def _passes(examples: Sequence[Example], tokens: int) -> Iterator[list[Example]]:
    batch: list[Example] = []
    for one in examples:
        if batch and sum(len(other.student) for other in batch) + len(one.student) > tokens:
            yield batch
            batch = []
        batch.append(one)
    if batch:
        yield batch


class Training:
    """`pass_tokens` are those whose activations are held at once. `state` is where the run saves itself."""

    def __init__(
        self, loss: Loss, data: TrainingData, accelerator: Accelerator, pass_tokens: int, state: str | None
    ) -> None:
        self.loss, self.data, self.accelerator, self.state = loss, data, accelerator, state
        self._pass_tokens = pass_tokens
        target, kept = ([one.student for one in data.examples(data.some(kept=kept))] for kept in (False, True))
        self.optimizer = Optimizer(loss.student, loss.config, len(data.steps), target, kept)
        self.parameters = self.optimizer.parameters
        self._wrapped = accelerator.prepare_model(loss)
        self.best = self._copy()
        self.progress = Progress()
        self._is_whole = True  # whether the parameters and the progress belong together
        self.read = [0, *accumulate(map(token_count, data.steps))]
        self.held_out = data.examples(data.held_out), data.examples(data.held_out_kept)

    def _copy(self) -> list[torch.Tensor]:
        return [one.detach().cpu().clone() for one in self.parameters]

    def run(self, after_step: Callable[[int], None] = lambda _tokens: None) -> list[Checked]:
        """Leaves the best checkpoint in the model, and returns the curve."""
        self._resume()
        try:
            self._train(after_step)
        except BaseException as error:
            if self._is_whole and self.progress.step and not isinstance(error, TokengraftError):
                self._save()  # a cancel, above all
            raise
        for parameter, best in zip(self.parameters, self.best, strict=True):
            parameter.data.copy_(best)
        return self.progress.curve

    def _train(self, after_step: Callable[[int], None]) -> None:
        progress, steps, saved = self.progress, len(self.data.steps), time.monotonic()
        checked = {math.ceil(steps * n / CHECKS) for n in range(CHECKS + 1)}
        label = f"Distilling, resumed at step {progress.step}" if progress.step else "Distilling"
        with working(label, self.read[-1] - self.read[progress.step]) as advance:
            while True:
                done = {point.tokens for point in progress.curve}
                due = progress.step in checked and self.read[progress.step] not in done
                if due:
                    self._check()
                if progress.step and (due or time.monotonic() - saved > SAVE_SECONDS):
                    self._save()
                    saved = time.monotonic()
                if progress.step == steps:
                    return
                self._step()
                after_step(self.read[progress.step])
                advance(self.read[progress.step] - self.read[progress.step - 1])

    def _step(self) -> None:
        step, accelerator = self.progress.step, self.accelerator
        examples = self.data.examples(self.data.steps[step])
        for parameter in self.parameters:
            parameter.grad = torch.zeros_like(parameter)
        total = self._backward(examples) if examples else torch.zeros((), device=accelerator.device)
        loss = float(accelerator.reduce(total, "sum"))
        norm = float(torch.nn.utils.get_total_norm([parameter.grad for parameter in self.parameters]))
        self._is_whole = False
        if math.isfinite(loss + norm):
            self.optimizer.step(rate_at(step, len(self.data.steps)))
            self.progress.losses.append(loss / max(1, sum(len(one.student) for one in examples)))
        else:
            self.progress.skipped += 1
        self.progress.step += 1
        self._is_whole = True

    def _backward(self, examples: Sequence[Example]) -> torch.Tensor:
        """Of this process's share. One that has none must still take part in the sum."""
        accelerator = self.accelerator
        own = examples[accelerator.process_index :: accelerator.num_processes]
        passes = list(_passes(own or examples[:1], self._pass_tokens))
        total = torch.zeros((), device=accelerator.device)
        for batch in passes:
            with nullcontext() if batch is passes[-1] else accelerator.no_sync(self._wrapped):
                loss = self._wrapped(self.loss.collate(batch)) * bool(own)
                accelerator.backward(loss * accelerator.num_processes)  # their gradients are averaged
            total += loss.detach()
        return total

    @torch.no_grad()
    def _check(self) -> None:
        held_out, kept = (round(self.loss.held_out(examples), 5) if examples else None for examples in self.held_out)
        losses, curve = self.progress.losses, self.progress.curve
        if not math.isfinite((held_out or 0) + (kept or 0)):
            if not curve:
                raise TokengraftError(
                    "The loss is not finite before any training. Check that the base's weights hold no NaN."
                )
            return
        training = round(sum(losses) / len(losses), 5) if losses else None
        point = Checked(tokens=self.read[self.progress.step], training=training, held_out=held_out or 0, kept=kept)
        self._is_whole = False
        curve.append(point)
        losses.clear()
        if best_of(curve) is point:
            self.best = self._copy()
        self._is_whole = True
        if self.accelerator.is_main_process:
            show_curve(self.loss.measure, curve)

    def _save(self) -> None:
        if self.state and self.accelerator.is_main_process:
            best = {f"{n}.best": one for n, one in enumerate(self.best)}
            save_state(self.state, self.optimizer.state() | best, self.progress)

    def _resume(self) -> None:
        if self.state and (found := load_state(self.state)):
            tensors, self.progress = found
            self.optimizer.restore(tensors)
            self.best = [tensors[f"{n}.best"] for n in range(len(self.best))]
        steps = self.accelerator.gather(torch.tensor([self.progress.step], device=self.accelerator.device))
        if len(set(steps.tolist())) > 1:
            raise TokengraftError("The processes found different saved states. Give them all the same --store.")
