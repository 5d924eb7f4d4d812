"""LoRA as a hook on a linear layer.

PEFT scales and adds at the layer's full width, and resets each matrix's `requires_grad` to switch off for the teacher.
"""

import math
from typing import Any

import torch
from torch import nn
from transformers.pytorch_utils import Conv1D


class Lora(nn.Module):
    """`spread` is a typical value of the layer's weights. With the layer's gain as the scale, one rate suits all."""

    def __init__(self, layer: nn.Linear | Conv1D, rank: int, spread: float, draw: torch.Generator) -> None:
        super().__init__()
        self._is_transposed = isinstance(layer, Conv1D)
        outputs, inputs = layer.weight.shape[:: -1 if self._is_transposed else 1]
        root, device = math.sqrt(inputs), layer.weight.device
        self.down = nn.Parameter(torch.empty(rank, inputs).uniform_(-1 / root, 1 / root, generator=draw).to(device))
        self.up = nn.Parameter(torch.zeros(outputs, rank, device=device))
        self._scale, self.is_on = spread * root, True
        layer.register_forward_hook(self._add)

    def _add(self, _: Any, given: tuple[torch.Tensor, ...], made: torch.Tensor) -> torch.Tensor:
        if not self.is_on:
            return made
        narrow = self._scale * nn.functional.linear(given[0].reshape(-1, given[0].shape[-1]), self.down)
        return torch.addmm(made.reshape(-1, made.shape[-1]), narrow, self.up.T).view_as(made).to(made.dtype)

    def change(self) -> torch.Tensor:
        """Of the layer's weights, as they are stored."""
        change = self._scale * self.up @ self.down
        return change.T if self._is_transposed else change
