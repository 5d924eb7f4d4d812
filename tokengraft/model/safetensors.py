"""Reading and rewriting safetensors files in blocks, so that no tensor is ever whole in memory.

A file is the header's length in 8 bytes, a JSON header, and then the tensors' bytes in a row.
"""

import json
import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tokengraft.errors import TokengraftError

Floats = NDArray[np.float32]
Ids = NDArray[np.int64]

# numpy has no bfloat16, which is the upper half of a float32.
FLOAT_TYPES = {"F32": "<f4", "F16": "<f2", "BF16": "<u2"}
_MAX_HEADER = 100_000_000  # the format's own limit
_BLOCK = 1 << 23


@dataclass(frozen=True)
class Tensor:
    name: str
    file: str
    dtype: str
    shape: tuple[int, ...]
    start: int  # counted from the start of the file
    size: int

    @property
    def axis(self) -> int:
        """Where the rows are. BART keeps its bias as 1 x rows."""
        return int(len(self.shape) == 2 and self.shape[0] == 1)

    @property
    def rows(self) -> int:
        return self.shape[self.axis] if self.shape else 0

    @property
    def row_bytes(self) -> int:
        return self.size // self.rows


class Rows(NamedTuple):
    """Values for some rows of a tensor. An id past the end makes the tensor grow."""

    ids: Ids
    values: Floats


def read_header(file: IO[bytes]) -> tuple[dict[str, Any], int]:
    file.seek(0)
    length = int.from_bytes(file.read(8), "little")
    if length > _MAX_HEADER:
        raise ValueError("it is a Git LFS pointer or a file of another kind")
    return json.loads(file.read(length)), 8 + length


def _are_sizes(numbers: Any) -> bool:
    return isinstance(numbers, list) and len(numbers) <= 64 and all(type(n) is int and 0 <= n < 2**63 for n in numbers)


def _span(key: str, entry: dict[str, Any]) -> tuple[int, int]:
    if not (isinstance(entry["dtype"], str) and _are_sizes(entry["shape"]) and _are_sizes(entry["data_offsets"])):
        raise ValueError(f"the type, shape or place of {key} makes no sense")
    start, end = entry["data_offsets"]
    if end - start < math.prod(entry["shape"]) // 8:  # no type takes less than a bit
        raise ValueError(f"{key} has too few bytes for its shape")
    return start, end


def read_tensors(file: IO[bytes], name: str) -> list[Tensor]:
    """The tensors of a file, in the order of their bytes."""
    try:
        header, data = read_header(file)
        spans = sorted((_span(key, entry), key) for key, entry in header.items() if key != "__metadata__")
        tensors, position = [], 0
        for (start, end), key in spans:
            tensor = Tensor(key, name, header[key]["dtype"], tuple(header[key]["shape"]), data + start, end - start)
            stored = FLOAT_TYPES.get(tensor.dtype)
            if start != position or (stored and tensor.size != math.prod(tensor.shape) * np.dtype(stored).itemsize):
                raise ValueError(f"{key} is not where its header says")
            tensors.append(tensor)
            position = end
        if data + position != file.seek(0, 2):
            raise ValueError("its size is not what its header says")
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        raise TokengraftError(f"{name} is damaged or incomplete ({error}). Fetch it again.") from error
    return tensors


def to_floats(raw: bytes, dtype: str) -> Floats:
    stored = np.frombuffer(raw, FLOAT_TYPES[dtype])
    return (stored.astype(np.uint32) << 16).view(np.float32) if dtype == "BF16" else stored.astype(np.float32)


def to_bytes(values: Floats, dtype: str) -> bytes:
    """Rounds to the nearest value, and a tie to the even one, as torch does."""
    if dtype != "BF16":
        return values.astype(FLOAT_TYPES[dtype]).tobytes()
    bits = np.ascontiguousarray(values, np.float32).view(np.uint32)
    return ((bits + 0x7FFF + (bits >> 16 & 1)) >> 16).astype("<u2").tobytes()


def raw_rows(file: IO[bytes], tensor: Tensor, ids: Iterable[int]) -> Iterator[bytes]:
    for i in ids:
        file.seek(tensor.start + i * tensor.row_bytes)
        yield file.read(tensor.row_bytes)


def read_rows(path: Path, tensor: Tensor, ids: Ids) -> Floats:
    with path.open("rb") as file:
        return to_floats(b"".join(raw_rows(file, tensor, ids.tolist())), tensor.dtype).reshape(len(ids), -1)


def mean_row(path: Path, tensor: Tensor, count: int) -> Floats:
    """The mean of the first `count` rows."""
    step = tensor.row_bytes
    with path.open("rb") as file:
        parts = blocks(file, tensor.start, count * step, max(1, _BLOCK // step) * step)
        sums = [to_floats(raw, tensor.dtype).reshape(len(raw) // step, -1).sum(0, np.float64) for raw in parts]
    return (np.sum(sums, axis=0) / count).astype(np.float32)


def blocks(file: IO[bytes], start: int, size: int, block: int = _BLOCK) -> Iterator[bytes]:
    file.seek(start)
    return (file.read(min(block, size - done)) for done in range(0, size, block))


def copy_header(old: IO[bytes], new: IO[bytes], tensors: Iterable[Tensor], rows: Mapping[str, int]) -> None:
    """The header of a file whose `tensors` these are, for when some of them have so many rows."""
    (header, _), position = read_header(old), 0
    for tensor in tensors:
        entry, size = header[tensor.name], tensor.size
        if tensor.name in rows:
            entry["shape"][tensor.axis] = rows[tensor.name]
            size = rows[tensor.name] * tensor.row_bytes
        entry["data_offsets"] = [position, position + size]
        position += size
    text = json.dumps(header, separators=(",", ":")).encode()
    text += b" " * (-len(text) % 8)
    new.write(len(text).to_bytes(8, "little") + text)


def rewrite(source: Path, target: Path, edits: Mapping[str, Rows], advance: Callable[[float], None]) -> None:
    """Copy a file with these rows of these tensors changed, and every other value as it was."""
    with source.open("rb") as old, target.open("wb") as new:
        tensors = read_tensors(old, source.name)
        needed = {tensor: int(edits[tensor.name].ids.max()) + 1 for tensor in tensors if tensor.name in edits}
        if grown := {tensor.name: rows for tensor, rows in needed.items() if rows > tensor.rows}:
            copy_header(old, new, tensors, grown)
        else:
            new.writelines(blocks(old, 0, read_header(old)[1]))
        for tensor in tensors:
            start = new.tell()
            for raw in blocks(old, tensor.start, tensor.size):
                advance(new.write(raw))
            if tensor.name in edits:
                end = start + grown.get(tensor.name, tensor.rows) * tensor.row_bytes
                for i, row in zip(*edits[tensor.name], strict=True):
                    new.seek(start + int(i) * tensor.row_bytes)
                    new.write(to_bytes(row, tensor.dtype))
                new.seek(end)
