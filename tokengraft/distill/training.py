"""The loop: Adam over the planned steps, shared among accelerate's processes, keeping the best checkpoint."""

import math
import time
from collections.abc import Callable, Iterator, Sequence
from itertools import accumulate

import torch
from accelerate import PartialState
from accelerate.utils import gather, reduce

from tokengraft.distill.alignment import Example
from tokengraft.distill.data import TrainingData
from tokengraft.distill.losses import Loss
from tokengraft.distill.memory import fit_passes
from tokengraft.distill.optimizer import Optimizer
from tokengraft.distill.sampling import token_count
from tokengraft.distill.state import Progress, load_state, save_state
from tokengraft.errors import TokengraftError
from tokengraft.metrics.models import Checked
from tokengraft.progress import Work, show_curve, working

SAVE_SECONDS = 120
_WARM_UP = 5
Log = Callable[[dict[str, float], int], None]  # figures, after so many tokens


def rate_at(step: int, done: float) -> float:
    """A short warm-up, and a linear decay over the second half. `done` is a share of the run."""
    return min((step + 1) / _WARM_UP, 1, 2 * (1 - done))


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
    """`state` is where the run saves itself."""

    def __init__(self, loss: Loss, data: TrainingData, processes: PartialState, state: str | None) -> None:
        self.loss, self.data, self.config, self.processes, self.state = loss, data, data.config, processes, state
        self._pass_tokens = fit_passes(loss.model, max(len(sample.ids) for step in data.steps for sample in step))
        self._log: Log = lambda _figures, _tokens: None
        target = [one.student for one in data.examples(data.some_windows())]
        self.optimizer = Optimizer(loss.student, loss.config, len(data.steps), target)
        self.parameters = self.optimizer.parameters
        self._began = time.monotonic()
        self.best = self._copy()
        self.progress = Progress()
        self._is_whole = True  # whether the parameters and the progress belong together
        self.read = [0, *accumulate(map(token_count, data.steps))]
        self.held_out = data.examples(data.held_out), data.examples(data.held_out_kept)

    def _copy(self) -> list[torch.Tensor]:
        return [one.detach().cpu().clone() for one in self.parameters]

    def run(self, log: Log | None = None) -> list[Checked]:
        """Leaves the best checkpoint in the model, and returns the curve."""
        self._log = log or self._log
        self._resume()
        try:
            self._train()
        except BaseException as error:
            if self._is_whole and self.progress.step and not isinstance(error, TokengraftError):
                self._save()  # a cancel, above all
            raise
        for parameter, best in zip(self.parameters, self.best, strict=True):
            parameter.data.copy_(best)
        return self.progress.curve

    def _done(self, parts: int = 1) -> float:
        """Of so many parts of the run. With a time limit, the clock may be ahead of the steps."""
        by_clock = parts * self.progress.seconds / (self.config.seconds or math.inf)
        return min(parts, max(parts * self.progress.step / len(self.data.steps), by_clock))

    def _train(self) -> None:
        progress, saved = self.progress, time.monotonic()
        label = f"Distilling, resumed at step {progress.step:,}" if progress.step else "Distilling"
        with working(label, self.read[-1], "tokens", self.read[progress.step]) as work:
            self._began = time.monotonic() - progress.seconds
            while True:
                due = int(self._done(self.config.checks)) > progress.checks
                if due:
                    self._check(work)
                if progress.step and (due or time.monotonic() - saved > SAVE_SECONDS):
                    self._save()
                    saved = time.monotonic()
                if self._done() == 1:
                    return
                self._step()
                work(self.read[progress.step] - self.read[progress.step - 1])

    def _step(self) -> None:
        progress, examples = self.progress, self.data.step(self.progress.step)
        loss, seconds = self.gradients(examples)
        norm = float(torch.nn.utils.get_total_norm([parameter.grad for parameter in self.parameters]))
        self._is_whole = False
        if math.isfinite(loss + norm):
            self.optimizer.step(share := rate_at(progress.step, self._done()))
            progress.losses.append(loss / max(1, sum(len(one.student) for one in examples)))
            self._log({"loss/training": progress.losses[-1], "rate": share}, self.read[progress.step + 1])
        else:
            progress.skipped += 1
        progress.step, progress.seconds = progress.step + 1, seconds
        self._is_whole = True

    def gradients(self, examples: Sequence[Example]) -> tuple[float, float]:
        """Summed over the processes, as is the loss that it returns. They also agree on the seconds spent."""
        for parameter in self.parameters:
            parameter.grad = None
        count, loss = self.processes.num_processes, self._backward(examples)
        for parameter in self.parameters:
            if parameter.grad is None:  # an expert that no token chose, or a process without examples
                parameter.grad = torch.zeros_like(parameter)
        totals = torch.stack([loss, loss.new_tensor((time.monotonic() - self._began) / count)])
        if count > 1:
            parts = [totals, *(parameter.grad for parameter in self.parameters)]
            summed = reduce(torch.cat([part.flatten() for part in parts]), "sum")
            for part, values in zip(parts, summed.split([part.numel() for part in parts]), strict=True):
                part.copy_(values.view_as(part))
        return float(totals[0]), float(totals[1])

    def _backward(self, examples: Sequence[Example]) -> torch.Tensor:
        """Of this process's share."""
        count = self.processes.num_processes
        shares = [list(_passes(examples[n::count], self._pass_tokens)) for n in range(count)]
        own, total = shares[self.processes.process_index], torch.zeros((), device=self.processes.device)
        for batch in own:
            loss = self.loss(self.loss.collate(batch))
            loss.backward()
            total += loss.detach()
        if self.loss.model.is_sharded:  # the others need this process's weights for each of their passes
            for _ in range(max(map(len, shares)) - len(own)):
                (0 * self.loss(self.loss.collate([min(examples, key=lambda one: len(one.student))]))).backward()
        return total

    @torch.no_grad()
    def _check(self, work: Work) -> None:
        held_out, kept = (round(self.loss.held_out(examples), 5) if examples else None for examples in self.held_out)
        losses, curve = self.progress.losses, self.progress.curve
        checks = int(self._done(self.config.checks))
        if not math.isfinite((held_out or 0) + (kept or 0)):
            if not curve:
                raise TokengraftError(
                    "The loss is not finite before any training. Check that the base's weights hold no NaN."
                )
            self.progress.checks = checks
            return
        training = round(sum(losses) / len(losses), 5) if losses else None
        point = Checked(tokens=self.read[self.progress.step], training=training, held_out=held_out or 0, kept=kept)
        self._is_whole = False
        curve.append(point)
        losses.clear()
        self.progress.checks = checks
        if best_of(curve) is point:
            self.best = self._copy()
        self._is_whole = True
        self._log({"loss/held_out": point.held_out} | ({} if kept is None else {"loss/kept": kept}), point.tokens)
        if self.processes.is_main_process:
            show_curve(work, self.loss.measure, curve)

    def _save(self) -> None:
        if self.state and self.processes.is_main_process:
            best = {f"{n}.best": one for n, one in enumerate(self.best)}
            save_state(self.state, self.optimizer.state() | best, self.progress)

    def _resume(self) -> None:
        if self.state and (found := load_state(self.state)):
            tensors, self.progress = found
            self.optimizer.restore(tensors)
            self.best = [tensors[f"{n}.best"] for n in range(len(self.best))]
        steps = gather(torch.tensor([self.progress.step], device=self.processes.device))
        if len(set(steps.tolist())) > 1:
            raise TokengraftError("The processes found different saved states. Give them all the same --store.")
