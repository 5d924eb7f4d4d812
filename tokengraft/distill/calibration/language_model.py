"""A causal model in torch, of which only some embedding rows ever change."""

import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import torch

from tokengraft.errors import TokengraftError
from tokengraft.model.kinds import Folder, UnloadableError
from tokengraft.model.loading import default_device
from tokengraft.model.running import Model
from tokengraft.progress import working

Window = list[int]  # a start token, then the tokens to predict
_TYPES = {"F32": torch.float32, "F16": torch.float16, "BF16": torch.bfloat16}
_WINDOW = 256
_BATCH_TOKENS = 512
# Processors are quickest in float32, which would take too much memory for a larger model.
_WIDEN_UP_TO = 4 * 2**30


class Batch(NamedTuple):
    windows: list[Window]
    real: torch.Tensor  # which places of the padded batch the next two are of
    logits: torch.Tensor
    targets: torch.Tensor


class LanguageModel(Model):
    """A causal model whose embedding rows are edited in place. `stored` is their type in its files."""

    def __init__(self, files: Folder, stored: str) -> None:
        device, size = default_device(), sum(one.stat().st_size for one in files.values() if isinstance(one, Path))
        widen = device.type == "cpu" and size <= _WIDEN_UP_TO
        try:
            super().__init__(files, "causal", device, torch.float32 if widen else _TYPES[stored])
        except UnloadableError as error:
            raise TokengraftError(f"This model cannot be calibrated: {error}. Use --weights alone.") from error
        self.embedding = self.network.get_input_embeddings()
        self.matrices = {"input": self.embedding.weight, "output": self.head.weight}

    def windows(self, lines: Sequence[str]) -> list[Window]:
        step, encoded = min(_WINDOW, self.limit) - 1, self.tokens.encode(list(lines))
        return [[self.start[-1], *ids[at : at + step]] for ids in encoded for at in range(0, len(ids), step)]

    def predict(self, windows: Sequence[Window]) -> Iterator[Batch]:
        waiting = sorted(windows, key=len, reverse=True)
        while waiting:
            width = len(waiting[0])
            count = max(1, _BATCH_TOKENS // width)
            batch, waiting = waiting[:count], waiting[count:]
            ids = torch.tensor([window + [-1] * (width - len(window)) for window in batch], device=self.device)
            real = ids[:, 1:] >= 0
            # Padding comes last, where a causal model's earlier places cannot see it.
            logits = self.network(input_ids=ids[:, :-1].clamp(min=0), use_cache=False).logits
            yield Batch(batch, real, logits[real].float(), ids[:, 1:][real])

    @torch.no_grad()
    def bits_per_byte(self, lines: Sequence[str]) -> float:
        """Unlike a loss for each token, this compares across tokenizers."""
        windows, nats = self.windows(lines), 0.0
        with working("Measuring bits per byte", sum(len(window) - 1 for window in windows)) as advance:
            for _, _, logits, targets in self.predict(windows):
                nats += torch.nn.functional.cross_entropy(logits, targets, reduction="sum").item()
                advance(len(targets))
        return nats / math.log(2) / sum(len(line.encode()) for line in lines)
