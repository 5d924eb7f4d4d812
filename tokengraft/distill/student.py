"""The student: the base, with new rows and LoRA that can be switched off. One copy of the weights serves both."""

import copy
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from torch import nn
from transformers.pytorch_utils import Conv1D

from tokengraft.distill.lora import Lora
from tokengraft.distill.stored import StoredTensors, gathered
from tokengraft.errors import TokengraftError
from tokengraft.model.checkpoint import TokenTable
from tokengraft.model.running import Model
from tokengraft.model.safetensors import Floats, read_rows

_IN_KERNELS = ("mixer.out_proj", "mamba.out_proj")


class Student:
    """`base` has the files that `model` was loaded from, and `start` the same with mean rows for the new `ids`."""

    def __init__(
        self, model: Model, base: StoredTensors, start: StoredTensors, tables: Sequence[TokenTable], ids: Sequence[int]
    ) -> None:
        self.model, self.ids = model, torch.tensor(ids, device=model.device)
        self._stored, self._start = base.parameters_of(model.network), start
        self._has_old_rows = False
        self.rows: dict[str, nn.Parameter] = {}  # by the name of a stored tensor. Tied ones share theirs
        self.adapters: dict[str, Lora] = {}  # likewise
        # An input table may have more rows than the head, for tokens that are never written.
        sizes = [start.by_name[table.tensor.name].rows for table in tables]
        self.size, self._tables = sizes[0], tables
        if outputs := [size for size, table in zip(sizes, tables, strict=True) if table.role == "output"]:
            self.size = outputs[0]
        self._slots = torch.full((max(sizes),), -1, device=model.device)
        self._slots[self.ids] = torch.arange(len(ids), device=model.device)

        new: dict[nn.Parameter, nn.Parameter] = {}
        for tensor, _ in tables:
            if (weight := self._stored.get(tensor.name)) is not None:
                rows = torch.tensor(self._first_rows(tensor.name), device=model.device).reshape(
                    len(ids), *weight.shape[1:]
                )
                self.rows[tensor.name] = new.setdefault(weight, nn.Parameter(rows))
        needed = [model.network.get_input_embeddings(), *([] if model.head is None else [model.head])]
        if any(module.weight not in new for module in needed):
            raise TokengraftError(f"{type(model.network).__name__} changes its embeddings as it loads. Use --weights.")
        for module in model.network.modules():
            if isinstance(module, nn.Embedding) and module.weight in new:
                self._read_new_rows(module, new[module.weight])
        if model.head is not None:
            self._score_new_rows(model.head, new[model.head.weight], new.get(model.head.bias))
        self.output_rows = None if model.head is None else new[model.head.weight]
        self.spreads = {rows: spread(weight) for weight, rows in new.items()}

    def _first_rows(self, name: str) -> Floats:
        tensor = self._start.by_name[name]
        return read_rows(self._start.paths[tensor.file], tensor, self.ids.cpu().numpy())

    def unloaded(self) -> dict[str, str | None]:
        """The tables that transformers does not load, such as those of multi-token prediction.

        Each has the trained table of its role and shape, whose changes it takes over, if there is one.
        """
        trained = {(role, one.shape[1:]): one.name for one, role in reversed(self._tables) if one.name in self.rows}
        if self.output_rows is not None:  # a tied head may not be stored
            tied = next(name for name, rows in self.rows.items() if rows is self.output_rows)
            trained.setdefault(("output", tuple(self.output_rows.shape[1:])), tied)
        others = [table for table in self._tables if table.tensor.name not in self.rows]
        return {one.name: trained.get((role, one.shape[1:])) for one, role in others}

    def _read_new_rows(self, embedding: nn.Embedding, rows: nn.Parameter) -> None:
        # A model's own class may scale or normalize what it looks up.
        twin = copy.copy(embedding)
        twin._parameters, twin.padding_idx = embedding._parameters | {"weight": rows}, None
        given: list[torch.Tensor] = []

        def before(_: Any, inputs: tuple[torch.Tensor, ...]) -> tuple[torch.Tensor]:
            given[:] = inputs
            return (inputs[0].clamp(max=embedding.num_embeddings - 1),)

        def after(_: Any, __: Any, made: torch.Tensor) -> torch.Tensor:
            if self._has_old_rows:
                return made
            slots = self._slots[given[0]]
            values = twin.forward(slots.clamp(min=0))
            return torch.where(slots[..., None] >= 0, values.to(made.dtype), made)

        embedding.register_forward_pre_hook(before)
        embedding.register_forward_hook(after)

    def _score_new_rows(self, head: nn.Linear, rows: nn.Parameter, bias: nn.Parameter | None) -> None:
        def after(_: Any, inputs: tuple[torch.Tensor, ...], made: torch.Tensor) -> torch.Tensor:
            if self._has_old_rows:
                return made
            wider = nn.functional.pad(made, (0, self.size - made.shape[-1]))
            return wider.index_copy_(-1, self.ids, nn.functional.linear(inputs[0], rows, bias).to(made.dtype))

        head.register_forward_hook(after)

    def add_lora(self, rank: int, skipped: Collection[str]) -> None:
        """On each linear layer that text passes through, if its weights are stored as they are loaded."""
        network, used = self.model.network, set()
        linear = {name: m for name, m in network.named_modules() if isinstance(m, nn.Linear | Conv1D)}

        def note(module: nn.Module, _: Any, made: Any) -> None:
            if isinstance(made, torch.Tensor):  # a mixture's router may give its choices too
                used.add(module)

        hooks = [module.register_forward_hook(note) for module in linear.values()]
        with torch.no_grad():
            self.model.states([list(range(4, 12))])
        for hook in hooks:
            hook.remove()
        names = {weight: name for name, weight in self._stored.items()}
        draw = torch.Generator().manual_seed(0)
        for name, module in linear.items():
            wanted = module in used and module is not self.model.head and "pooler" not in name
            # Mamba's kernels read the weights of its output layer without calling it.
            wanted = wanted and name.rpartition(".")[2] not in skipped and not name.endswith(_IN_KERNELS)
            if wanted and module.weight in names:
                self.adapters[names[module.weight]] = Lora(module, rank, spread(module.weight), draw)
        if not self.adapters:
            raise TokengraftError(f"{type(network).__name__} has no layer that LoRA can change. Use --rows-only.")

    @contextmanager
    def as_teacher(self) -> Iterator[None]:
        """With LoRA off and the old rows in, the model is the base."""
        for adapter in self.adapters.values():
            adapter.is_on = False
        try:
            with self.old_rows(), torch.no_grad():
                yield
        finally:
            for adapter in self.adapters.values():
                adapter.is_on = True

    @contextmanager
    def old_rows(self) -> Iterator[None]:
        """The head has no LoRA, so this alone gives the teacher's logits for its states."""
        self._has_old_rows = True
        try:
            yield
        finally:
            self._has_old_rows = False

    def write(self, folder: Path) -> dict[str, Path]:
        """Copies of the start's shards, with the trained rows and with LoRA merged in."""
        ids = self.ids.cpu().numpy()
        following = {name: trained for name, trained in self.unloaded().items() if trained}
        with self._start.editing([*self.rows, *following, *self.adapters], folder) as editor, torch.no_grad():
            for name, trained in following.items():
                own = self._first_rows(name) - self._first_rows(trained)
                editor.set_rows(name, ids, self.rows[trained].cpu().numpy().reshape(own.shape) + own)
            for name, rows in self.rows.items():
                editor.set_rows(name, ids, rows.cpu().numpy())
            for name, adapter in self.adapters.items():
                editor.add(name, adapter.change().cpu().numpy())
            return editor.paths


def spread(weight: torch.Tensor) -> float:
    """The root mean square, from some of the rows. A bias counts in logits."""
    if weight.dim() == 1:
        return 1.0
    return float(gathered(weight)[:: max(1, len(weight) // 1024)].float().square().mean().sqrt())
