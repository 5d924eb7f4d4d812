"""The loop: Adam over the course's steps, shared among accelerate's processes, keeping the best checkpoint.

Adam works in coordinates that suit a language model's states.
A few directions hold nearly all of their energy, and are the same for every text: in SmolLM2's last states, one has
80,000 times the median's. A plain step along them acts as a bias, which drowns what tells tokens apart, and which
reaches English as much as the new language. So output rows move less along them, and LoRA does not read them.
"""

import json
import math
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import accumulate
from pathlib import Path

import torch
from accelerate import PartialState
from accelerate.utils import broadcast, reduce
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import nn

from tokengraft.distill.course import Course
from tokengraft.distill.objectives import CausalObjective, EncoderObjective
from tokengraft.distill.sampling import Example
from tokengraft.distill.settings import Recipe
from tokengraft.distill.student import Student, spread
from tokengraft.errors import TokengraftError
from tokengraft.metrics.models import Checked
from tokengraft.model.running import BATCH_TOKENS
from tokengraft.progress import show_curve, working
from tokengraft.storage.locations import accessing, filesystem, scratch_file
from tokengraft.storage.store import Artifact, write_whole

_DOWN_RATE = 0.012  # LoRA's first matrix starts within ±1 / √inputs
_MOMENTUM = 0.7
_FEWEST_STEPS = 30
_MOMENTS = ("exp_avg", "exp_avg_sq", "step")
STATE_FORMAT = 1


def main_directions(states: torch.Tensor, count: int) -> tuple[torch.Tensor, torch.Tensor]:
    """Those with the most energy, as columns, and its root for each. They are at most a quarter of all."""
    with torch.autocast(states.device.type, enabled=False):
        _, sizes, directions = torch.svd_lowrank(states.float(), q=max(1, min(count, min(states.shape) // 4)))
    return broadcast(directions.contiguous()), broadcast(sizes)


def _one_batch(rows: Sequence[list[int]]) -> list[list[int]]:
    width = min(sorted(map(len, rows))[len(rows) // 2], BATCH_TOKENS // 4)
    return [row[:width] for row in rows if len(row) >= width][: BATCH_TOKENS // width]


class Optimizer:
    """`target` and `kept` are some rows of the student's ids, in the new language and in text that is to stay."""

    def __init__(
        self, student: Student, recipe: Recipe, steps: int, target: Sequence[list[int]], kept: Sequence[list[int]]
    ) -> None:
        # The noise of each step adds up in the layers, where all other text feels it.
        groups, lora_rate = [], recipe.lora_rate / math.sqrt(max(steps, _FEWEST_STEPS))
        for rows, size in student.spreads.items():
            groups.append({"params": [rows], "rate": recipe.rows_rate * size, "betas": (_MOMENTUM, 0.99)})
        for layer in student.adapters.values():
            root = math.sqrt(layer.in_features)
            gain = spread(layer.get_base_layer().weight) * root
            groups.append({"params": [layer.lora_A["default"].weight], "rate": _DOWN_RATE / root})
            groups.append({"params": [layer.lora_B["default"].weight], "rate": lora_rate * gain})
        self._adam = torch.optim.Adam(groups, betas=(_MOMENTUM, 0.95), fused=True)
        self.parameters: list[nn.Parameter] = [group["params"][0] for group in self._adam.param_groups]

        self._output = student.output_rows if recipe.damped else None
        self._unread: dict[nn.Parameter, torch.Tensor] = {}
        device = student.model.device
        with torch.no_grad(), torch.random.fork_rng([device] if device.type == "cuda" else []):
            torch.manual_seed(0)
            if self._output is not None:
                self._damped, sizes = main_directions(student.model.states(_one_batch(target)).last, recipe.damped)
                self._damping = 1 - sizes[-1] / sizes.clamp(min=1e-30)
            if student.adapters and kept and recipe.unread:
                self._find_unread(student, _one_batch(kept), recipe.unread)
                self._constrain()

    def _find_unread(self, student: Student, rows: Sequence[list[int]], count: int) -> None:
        def note(layer: nn.Module, inputs: tuple[torch.Tensor, ...]) -> None:
            self._unread[layer.lora_A["default"].weight] = main_directions(inputs[0].flatten(0, -2), count)[0]

        hooks = [layer.register_forward_pre_hook(note) for layer in student.adapters.values()]
        student.model.states(rows)
        for hook in hooks:
            hook.remove()

    def _constrain(self) -> None:
        for down, directions in self._unread.items():
            down -= down @ directions @ directions.T

    def _damp(self, change: torch.Tensor) -> torch.Tensor:
        return change - (change @ self._damped * self._damping) @ self._damped.T

    @torch.no_grad()
    def step(self, share: float) -> None:
        """At this share of the full rates."""
        for group in self._adam.param_groups:
            group["lr"] = group["rate"] * share
        if self._output is None:
            self._adam.step()
        else:
            before, self._output.grad = self._output.clone(), self._damp(self._output.grad)
            self._adam.step()
            self._output.copy_(before + self._damp(self._output - before))
        self._constrain()

    def state(self) -> dict[str, torch.Tensor]:
        """What is trained, with Adam's moments."""
        tensors: dict[str, torch.Tensor] = {}
        for n, parameter in enumerate(self.parameters):
            tensors[f"{n}.value"] = parameter
            tensors |= {f"{n}.{name}": self._adam.state[parameter][name] for name in _MOMENTS}
        return tensors

    def restore(self, tensors: dict[str, torch.Tensor]) -> None:
        for n, parameter in enumerate(self.parameters):
            parameter.data.copy_(tensors[f"{n}.value"])
            self._adam.state[parameter] = {name: tensors[f"{n}.{name}"].to(parameter.device) for name in _MOMENTS}


@dataclass
class Progress:
    step: int = 0
    curve: list[Checked] = field(default_factory=list)
    losses: list[float] = field(default_factory=list)  # of the steps since the last point


def _checksum(tensors: dict[str, torch.Tensor], progress: str) -> str:
    digests = [Artifact.of(tensors[name].numpy().tobytes()).digest for name in sorted(tensors)]
    return Artifact.of(json.dumps([progress, digests]).encode()).digest


def save_state(location: str, tensors: dict[str, torch.Tensor], progress: Progress) -> None:
    tensors = {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
    told = json.dumps(vars(progress) | {"curve": [point.model_dump() for point in progress.curve]})
    metadata = {"tokengraft.format": str(STATE_FORMAT), "progress": told, "sha256": _checksum(tensors, told)}
    with scratch_file() as path:
        with accessing(str(path), "write"):
            save_file(tensors, path, metadata)
        write_whole(location, path)


def load_state(location: str) -> tuple[dict[str, torch.Tensor], Progress] | None:
    """None if there is none that is whole. The training then starts over, and ends the same."""
    fs, remote = filesystem(location)
    with scratch_file() as path:
        with accessing(location):
            if not fs.exists(remote):
                return None
            fs.get_file(remote, str(path))
        return _read(path)


def _read(path: Path) -> tuple[dict[str, torch.Tensor], Progress] | None:
    with suppress(SafetensorError, LookupError, TypeError, ValueError), safe_open(path, "pt") as file:
        metadata, names = file.metadata(), file.keys()
        tensors = {name: file.get_tensor(name).clone() for name in names}
        ours = metadata["tokengraft.format"] == str(STATE_FORMAT)
        if ours and metadata["sha256"] == _checksum(tensors, metadata["progress"]):
            told = json.loads(metadata["progress"])
            return tensors, Progress(told["step"], [Checked(**point) for point in told["curve"]], told["losses"])
    return None


CHECKS = 8
SAVE_SECONDS = 120
PASS_TOKENS = 512  # whose activations are held at once, as an 8B model's on 24 GB must be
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
    """`state` is where the run saves itself, and goes on from."""

    def __init__(
        self, objective: CausalObjective | EncoderObjective, course: Course, processes: PartialState, state: str | None
    ) -> None:
        self.objective, self.course, self.processes, self.state = objective, course, processes, state
        target, kept = ([one.student for one in course.examples(course.some(kept=kept))] for kept in (False, True))
        self.optimizer = Optimizer(objective.student, objective.recipe, len(course.steps), target, kept)
        self.parameters = self.optimizer.parameters
        self.best = [one.detach().cpu().clone() for one in self.parameters]
        self.progress = Progress()
        self.read = [0, *accumulate(sum(len(window.ids) for window in step) for step in course.steps)]
        self.held_out = course.examples(course.held_out), course.examples(course.held_out_kept)

    def run(self, after_step: Callable[[int], None] = lambda _tokens: None) -> list[Checked]:
        """Leaves the best checkpoint in the model, and returns the curve."""
        steps, saved = len(self.course.steps), time.monotonic()
        checked = {math.ceil(steps * n / CHECKS) for n in range(1, CHECKS + 1)}
        self._resume()
        label = f"Distilling, resumed at step {self.progress.step}" if self.progress.step else "Distilling"
        with working(label, steps) as advance:
            advance(self.progress.step)
            if not self.progress.curve:
                self._check()
            while self.progress.step < steps:
                self._step()
                if self.progress.step in checked:
                    self._check()
                if self.progress.step in checked or time.monotonic() - saved > SAVE_SECONDS:
                    self._save()
                    saved = time.monotonic()
                after_step(self.read[self.progress.step])
                advance(1)
        for parameter, best in zip(self.parameters, self.best, strict=True):
            parameter.data.copy_(best)
        return self.progress.curve

    def _step(self) -> None:
        step, processes = self.progress.step, self.processes
        examples = self.course.examples(self.course.steps[step])
        for parameter in self.parameters:
            parameter.grad = torch.zeros_like(parameter)
        own = examples[processes.process_index :: processes.num_processes]
        loss = sum(self.objective.backward(batch) for batch in _passes(own, PASS_TOKENS))
        gradients = [parameter.grad for parameter in self.parameters]
        if processes.num_processes > 1:
            total = reduce(torch.cat([*(one.flatten() for one in gradients), gradients[0].new_tensor([loss])]), "sum")
            loss = float(total[-1])
            for one, summed in zip(gradients, total[:-1].split([one.numel() for one in gradients]), strict=True):
                one.copy_(summed.view_as(one))
        self._require_finite(loss + float(torch.nn.utils.get_total_norm(gradients)))
        self.optimizer.step(rate_at(step, len(self.course.steps)))
        self.progress.losses.append(loss / max(1, sum(len(one.student) for one in examples)))
        self.progress.step += 1

    def _require_finite(self, value: float) -> None:
        if not math.isfinite(value):
            raise TokengraftError(
                f"The loss is not finite at step {self.progress.step + 1}, so nothing was written. Check that the "
                "base's weights hold no NaN and that it runs in transformers, or try --rows-only."
            )

    def _check(self) -> None:
        held_out, kept = (self.objective.held_out_loss(examples) if examples else None for examples in self.held_out)
        self._require_finite((held_out or 0) + (kept or 0))
        losses, curve = self.progress.losses, self.progress.curve
        training = round(sum(losses) / len(losses), 5) if losses else None
        kept = None if kept is None else round(kept, 5)
        tokens = self.read[self.progress.step]
        curve.append(Checked(tokens=tokens, training=training, held_out=round(held_out or 0, 5), kept=kept))
        losses.clear()
        if best_of(curve) is curve[-1]:
            self.best = [one.detach().cpu().clone() for one in self.parameters]
        if self.processes.is_main_process:
            show_curve(self.objective.measure, curve)

    def _save(self) -> None:
        if self.state and self.processes.is_main_process:
            best = {f"{n}.best": one for n, one in enumerate(self.best)}
            save_state(self.state, self.optimizer.state() | best, self.progress)

    def _resume(self) -> None:
        if self.state and (found := load_state(self.state)):
            tensors, self.progress = found
            self.optimizer.restore(tensors)
            self.best = [tensors[f"{n}.best"] for n in range(len(self.best))]
        if self.processes.num_processes > 1:
            step = torch.tensor([float(self.progress.step)], device=self.processes.device)
            if float(reduce(step, "mean")) != self.progress.step:
                raise TokengraftError("The processes found different saved states. Give them all the same --store.")
