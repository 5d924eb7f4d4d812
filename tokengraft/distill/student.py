"""The student: the base, with new rows and LoRA that can be switched off. One copy of the weights serves both.

It is written back in the checkpoint's own layout and types. transformers renames tensors as it loads them, so each is
recognized by its values.
"""

import shutil
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch
from peft import LoraConfig, inject_adapter_in_model
from peft.tuners.lora import LoraLayer
from torch import nn
from transformers.pytorch_utils import Conv1D

from tokengraft.errors import TokengraftError
from tokengraft.model.checkpoint import Table
from tokengraft.model.running import Model
from tokengraft.model.safetensors import FLOAT_TYPES, Floats, Ids, Tensor, read_rows, read_tensors, to_bytes, to_floats
from tokengraft.progress import working
from tokengraft.storage.locations import accessing

RANK = 16


class StoredTensors:
    def __init__(self, paths: Mapping[str, Path], shards: Iterable[str]) -> None:
        self.paths = paths
        self.by_name: dict[str, Tensor] = {}
        for shard in shards:
            with paths[shard].open("rb") as file:
                self.by_name |= {tensor.name: tensor for tensor in read_tensors(file, shard)}

    def _holds(self, tensor: Tensor, weight: torch.Tensor) -> bool:
        if tensor.shape != tuple(weight.shape) or tensor.dtype not in FLOAT_TYPES:
            return False
        # A few rows tell matrices apart. Most of a bias may be zeros.
        some = np.linspace(0, tensor.rows - 1, 4 if weight.dim() == 2 else 256).astype(np.int64)
        stored = torch.tensor(read_rows(self.paths[tensor.file], tensor, some)).to(weight.dtype)
        return tensor.axis == 0 and torch.equal(stored, weight[some].reshape(len(some), -1).cpu())

    def parameter_of(self, tensor: Tensor, parameters: Iterable[torch.nn.Parameter]) -> torch.nn.Parameter | None:
        return next((weight for weight in parameters if self._holds(tensor, weight)), None)

    def tensor_of(self, name: str, weight: torch.Tensor) -> Tensor | None:
        """For the weight of the module `name`. The name decides between tensors with the same values."""
        ending = f"{name.partition('.')[2] or name}.weight"
        named = [tensor for tensor in self.by_name.values() if f".{tensor.name}".endswith(f".{ending}")]
        for candidates in (named, list(self.by_name.values())):
            if len(found := [tensor for tensor in candidates if self._holds(tensor, weight)]) == 1:
                return found[0]
        return None

    @contextmanager
    def editing(self, names: Iterable[str], folder: Path) -> Iterator["Editor"]:
        """Of copies, in `folder`, of the shards that hold these tensors."""
        shards = sorted({self.by_name[name].file for name in names})
        copies = {shard: folder / f"{n}.safetensors" for n, shard in enumerate(shards)}
        with accessing(str(folder), "write"), working("Writing the model"):
            for shard, copy in copies.items():
                shutil.copyfile(self.paths[shard], copy)
            yield Editor(copies, self.by_name)


class Editor:
    def __init__(self, paths: dict[str, Path], tensors: Mapping[str, Tensor]) -> None:
        self.paths, self._tensors = paths, tensors

    def set_rows(self, name: str, ids: Ids, values: Floats) -> None:
        tensor = self._tensors[name]
        with self.paths[tensor.file].open("r+b") as file:
            for i, row in zip(ids.tolist(), values.reshape(len(ids), -1), strict=True):
                file.seek(tensor.start + i * tensor.row_bytes)
                file.write(to_bytes(row, tensor.dtype))

    def add(self, name: str, change: Floats) -> None:
        tensor = self._tensors[name]
        with self.paths[tensor.file].open("r+b") as file:
            file.seek(tensor.start)
            values = to_floats(file.read(tensor.size), tensor.dtype)
            file.seek(tensor.start)
            file.write(to_bytes(values + change.ravel(), tensor.dtype))


class Student:
    """`base` has the files that `model` was loaded from, and `start` the same with mean rows for the new `ids`."""

    def __init__(
        self, model: Model, base: StoredTensors, start: StoredTensors, tables: Sequence[Table], ids: Sequence[int]
    ) -> None:
        self.model, self.ids = model, torch.tensor(ids, device=model.device)
        self._base, self._start = base, start
        self._has_old_rows = False
        self.rows: dict[str, nn.Parameter] = {}  # by the name of a stored tensor. Tied ones share theirs
        self.adapters: dict[str, LoraLayer] = {}  # likewise
        self.size = max(start.by_name[table.tensor.name].rows for table in tables)
        self._slots = torch.full((self.size,), -1, device=model.device)
        self._slots[self.ids] = torch.arange(len(ids), device=model.device)

        new: dict[nn.Parameter, nn.Parameter] = {}
        for tensor, _ in tables:
            # A table that the model does not load, such as a head under a sentence model, keeps its mean rows.
            if (weight := base.parameter_of(tensor, model.network.parameters())) is not None:
                values = read_rows(start.paths[tensor.file], start.by_name[tensor.name], np.array(ids))
                rows = torch.tensor(values, device=model.device).reshape(len(ids), *weight.shape[1:])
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

    def _read_new_rows(self, embedding: nn.Embedding, rows: nn.Parameter) -> None:
        scale = getattr(embedding, "embed_scale", 1)
        given: list[torch.Tensor] = []

        def before(_: Any, inputs: tuple[torch.Tensor, ...]) -> tuple[torch.Tensor]:
            given[:] = inputs
            return (inputs[0].clamp(max=embedding.num_embeddings - 1),)

        def after(_: Any, __: Any, made: torch.Tensor) -> torch.Tensor:
            if self._has_old_rows:
                return made
            slots = self._slots[given[0]]
            values = nn.functional.embedding(slots.clamp(min=0), rows) * scale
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

    def add_lora(self) -> None:
        """On each linear layer that text passes through, if its weights are stored as they are loaded."""
        network, used = self.model.network, set()
        linear = {name: m for name, m in network.named_modules() if isinstance(m, nn.Linear | Conv1D)}
        hooks = [module.register_forward_hook(lambda module, *_: used.add(module)) for module in linear.values()]
        with torch.no_grad():
            self.model.states([list(range(4, 12))])
        for hook in hooks:
            hook.remove()
        stored: dict[str, Tensor] = {}
        for name, module in linear.items():
            wanted = module in used and module is not self.model.head and "pooler" not in name
            if wanted and (tensor := self._base.tensor_of(name, module.weight)):
                stored[name] = tensor
        transposed = any(isinstance(linear[name], Conv1D) for name in stored)
        config = LoraConfig(r=RANK, lora_alpha=RANK, target_modules=list(stored), fan_in_fan_out=transposed)
        try:
            with torch.random.fork_rng([]):
                torch.manual_seed(0)
                inject_adapter_in_model(config, network)
        except ValueError as error:
            raise TokengraftError(f"PEFT cannot put LoRA on {type(network).__name__}. Use --rows-only.") from error
        for name, tensor in stored.items():
            layer = self.adapters[tensor.name] = network.get_submodule(name)
            layer.lora_A.float(), layer.lora_B.float()
            layer.cast_input_dtype_enabled = False  # autocast does it, without a float32 copy of every input
        network.eval()

    @contextmanager
    def as_teacher(self) -> Iterator[None]:
        """With LoRA off and the old rows in, the model is the base."""
        for layer in self.adapters.values():
            layer.enable_adapters(False)
        try:
            with self.old_rows(), torch.no_grad():
                yield
        finally:
            for layer in self.adapters.values():
                layer.enable_adapters(True)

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
        with self._start.editing([*self.rows, *self.adapters], folder) as editor, torch.no_grad():
            for name, rows in self.rows.items():
                editor.set_rows(name, ids, rows.cpu().numpy())
            for name, layer in self.adapters.items():
                editor.add(name, layer.get_delta_weight("default").float().cpu().numpy())
            return editor.paths


def spread(weight: torch.Tensor) -> float:
    """The root mean square, from some of the rows. A bias counts in logits."""
    if weight.dim() == 1:
        return 1.0
    return float(weight[:: max(1, len(weight) // 1024)].float().square().mean().sqrt())
