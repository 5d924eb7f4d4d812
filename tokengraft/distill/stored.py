"""Which stored tensor a loaded weight is, and writing trained values back in the checkpoint's own layout and types.

transformers renames tensors as it loads them, so each is recognized by its values.
"""

import shutil
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import torch

from tokengraft.model.weights.safetensors import (
    FLOAT_TYPES,
    Floats,
    Ids,
    Tensor,
    read_rows,
    read_tensors,
    to_bytes,
    to_floats,
)
from tokengraft.progress import working
from tokengraft.storage.locations import accessing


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
