"""Adam, in coordinates that suit a language model's states.

A few directions hold nearly all of their energy, and are the same for every text: in SmolLM2's last states, one has
80,000 times the median's. A plain step along them acts as a bias, which drowns what tells tokens apart, and which
reaches English as much as the new language. So output rows move less along them.
"""

import math
from collections import defaultdict
from collections.abc import Sequence

import torch
from accelerate.utils import broadcast
from torch import nn

from tokengraft.distill.config import DistillConfig
from tokengraft.distill.student import Student
from tokengraft.model.running import BATCH_TOKENS

_DOWN_RATE = 0.012  # LoRA's first matrix starts within ±1 / √inputs
_MOMENTUM = 0.7
_FEWEST_STEPS, _USUAL_RANK = 30, 16
_MOMENTS = ("exp_avg", "exp_avg_sq", "step")


def main_directions(states: torch.Tensor, count: int) -> tuple[torch.Tensor, torch.Tensor]:
    """Those with the most energy, as columns, and its root for each. They are at most a quarter of all."""
    with torch.autocast(states.device.type, enabled=False):
        _, sizes, directions = torch.svd_lowrank(states.float(), q=max(1, min(count, min(states.shape) // 4)))
    return broadcast(directions.contiguous()), broadcast(sizes)


def _one_batch(rows: Sequence[list[int]]) -> list[list[int]]:
    width = min(sorted(map(len, rows))[len(rows) // 2], BATCH_TOKENS // 16)
    return [row[:width] for row in rows if len(row) >= width][: BATCH_TOKENS // width]


class Optimizer:
    """`target` has some rows of the student's ids, in the new language."""

    def __init__(self, student: Student, config: DistillConfig, steps: int, target: Sequence[list[int]]) -> None:
        # The noise of each step and of each rank adds up in the layers, where all other text feels it.
        groups, lora_rate = [], config.lora_rate / math.sqrt(max(steps, _FEWEST_STEPS) * config.lora_rank / _USUAL_RANK)
        for rows, size in student.spreads.items():
            groups.append({"params": [rows], "rate": config.rows_rate * size, "betas": (_MOMENTUM, 0.99)})
        alike = defaultdict(list)  # Adam takes a call for each group
        for adapter in student.adapters.values():
            alike[_DOWN_RATE / math.sqrt(adapter.down.shape[1])].append(adapter.down)
            alike[lora_rate].append(adapter.up)
        groups += ({"params": parameters, "rate": rate} for rate, parameters in alike.items())
        self._adam = torch.optim.Adam(groups, betas=(_MOMENTUM, 0.95), fused=True)
        self.parameters: list[nn.Parameter] = [one for group in self._adam.param_groups for one in group["params"]]

        self._output = student.output_rows if config.damped_rank else None
        if self._output is not None:
            with torch.no_grad(), student.model.seeded(0):
                self._damped, sizes = main_directions(student.model.states(_one_batch(target)).last, config.damped_rank)
            self._damping = 1 - sizes[-1] / sizes.clamp(min=1e-30)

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
