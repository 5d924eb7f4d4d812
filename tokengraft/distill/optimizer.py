"""Adam, in coordinates that suit a language model's states.

A few directions hold nearly all of their energy, and are the same for every text: in SmolLM2's last states, one has
80,000 times the median's. A plain step along them acts as a bias, which drowns what tells tokens apart, and which
reaches English as much as the new language. So output rows move less along them, and LoRA does not read them.
"""

import math
from collections.abc import Sequence

import torch
from accelerate.utils import broadcast
from torch import nn

from tokengraft.distill.data import TrainingData
from tokengraft.distill.student import Student, spread

_DOWN_RATE = 0.012  # LoRA's first matrix starts within ±1 / √inputs
_ROWS_RATE, _FASTEST_ROWS = 0.35, 0.05  # the first is divided by the root of the steps
_MOMENTUM = 0.7
_FEWEST_STEPS = 30
_MOMENTS = ("exp_avg", "exp_avg_sq", "step")


def main_directions(states: torch.Tensor, count: int) -> tuple[torch.Tensor, torch.Tensor]:
    """Those with the most energy, as columns, and its root for each. They are at most a quarter of all."""
    with torch.autocast(states.device.type, enabled=False):
        _, sizes, directions = torch.svd_lowrank(states.float(), q=max(1, min(count, min(states.shape) // 4)))
    return broadcast(directions.contiguous()), broadcast(sizes)


class Optimizer:
    def __init__(self, student: Student, data: TrainingData) -> None:
        # The noise of the steps adds up, so more steps must be shorter ones.
        config, groups, steps = data.config, [], max(len(data.steps), _FEWEST_STEPS)
        lora_rate = config.lora_rate / math.sqrt(steps)
        rows_rate = config.rows_rate or min(_ROWS_RATE / math.sqrt(steps), _FASTEST_ROWS)
        for rows, size in student.spreads.items():
            groups.append({"params": [rows], "rate": rows_rate * size, "betas": (_MOMENTUM, 0.99)})
        for layer in student.adapters.values():
            root = math.sqrt(layer.in_features)
            gain = spread(layer.get_base_layer().weight) * root
            groups.append({"params": [layer.lora_A["default"].weight], "rate": _DOWN_RATE / root})
            groups.append({"params": [layer.lora_B["default"].weight], "rate": lora_rate * gain})
        self._adam = torch.optim.Adam(groups, betas=(_MOMENTUM, 0.95), fused=True)
        self.parameters: list[nn.Parameter] = [group["params"][0] for group in self._adam.param_groups]

        self._rows, self._new, self._first_parts_rate = list(student.spreads), len(data.parts), config.first_parts_rate
        self._output = student.output_rows if config.damped_rank else None
        self._null: dict[nn.Parameter, torch.Tensor] = {}
        device = student.model.device
        with torch.no_grad(), torch.random.fork_rng([device] if device.type == "cuda" else []):
            torch.manual_seed(0)
            if self._output is not None:
                states = student.model.states(data.probe(kept=False)).last
                self._damped, sizes = main_directions(states, config.damped_rank)
                self._damping = 1 - sizes[-1] / sizes.clamp(min=1e-30)
            if student.adapters and data.kept and config.lora_null_rank:
                self._find_null_directions(student, data.probe(kept=True), config.lora_null_rank)
                self._constrain()

    def _find_null_directions(self, student: Student, rows: Sequence[list[int]], count: int) -> None:
        def note(layer: nn.Module, inputs: tuple[torch.Tensor, ...]) -> None:
            self._null[layer.lora_A["default"].weight] = main_directions(inputs[0].flatten(0, -2), count)[0]

        hooks = [layer.register_forward_pre_hook(note) for layer in student.adapters.values()]
        student.model.states(rows)
        for hook in hooks:
            hook.remove()

    def _constrain(self) -> None:
        for down, directions in self._null.items():
            down -= down @ directions @ directions.T

    def _damp(self, change: torch.Tensor) -> torch.Tensor:
        return change - (change @ self._damped * self._damping) @ self._damped.T

    @torch.no_grad()
    def step(self, share: float) -> None:
        """At this share of the full rates."""
        for group in self._adam.param_groups:
            group["lr"] = group["rate"] * share
        if self._output is not None:
            self._output.grad = self._damp(self._output.grad)
        starts = [rows.clone() for rows in self._rows]
        self._adam.step()
        for rows, start in zip(self._rows, starts, strict=True):
            change = self._damp(rows - start) if rows is self._output else rows - start
            change[self._new :] *= self._first_parts_rate
            rows.copy_(start + change)
        self._constrain()

    def state(self) -> dict[str, torch.Tensor]:
        """What is trained, with Adam's moments."""
        tensors: dict[str, torch.Tensor] = {}
        for n, parameter in enumerate(self.parameters):
            tensors[f"{n}.value"] = parameter
            tensors |= {f"{n}.{name}": moment for name, moment in self._adam.state[parameter].items()}
        return tensors

    def restore(self, tensors: dict[str, torch.Tensor]) -> None:
        for n, parameter in enumerate(self.parameters):
            parameter.data.copy_(tensors[f"{n}.value"])
            saved = [name for name in _MOMENTS if f"{n}.{name}" in tensors]  # none before the first step
            self._adam.state[parameter] = {name: tensors[f"{n}.{name}"].to(parameter.device) for name in saved}
