"""Slicing the tensors that are indexed by token, in blocks, as their files are copied."""

import json
from bisect import bisect_left
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import IO

import numpy as np

from tokengraft.errors import BrokenPromiseError
from tokengraft.model.checkpoint import INDEX, Checkpoint, resized_index
from tokengraft.model.safetensors import Tensor, blocks, copy_header, raw_rows, read_tensors
from tokengraft.progress import working
from tokengraft.storage.locations import accessing
from tokengraft.vocab.configs import vocab_size

_BLOCK = 1 << 20
_CHECKED_ROWS = 256


def rows_of(tensor: Tensor, kept: Sequence[int]) -> Sequence[int]:
    """A table may end before the vocabulary does."""
    return kept[: bisect_left(kept, tensor.rows)]


def rows_to_keep(checkpoint: Checkpoint, kept: Sequence[int]) -> list[int]:
    """The kept ids, and any rows past `vocab_size`. The model's class adds those, as Llama 3.2 Vision's adds 8."""
    stated, rows = vocab_size(checkpoint.config) or 0, max(table.tensor.rows for table in checkpoint.tables)
    return [*kept, *range(max(stated, kept[-1] + 1), rows)] if stated > checkpoint.tokens.size / 2 else list(kept)


def _kept_blocks(file: IO[bytes], tensor: Tensor, kept: Sequence[int]) -> Iterator[bytes]:
    ids, step = np.array(rows_of(tensor, kept)), max(1, _BLOCK // tensor.row_bytes)
    for group in np.split(ids, np.flatnonzero(np.diff(ids // step)) + 1):
        file.seek(tensor.start + int(group[0]) * tensor.row_bytes)
        raw = file.read(int(group[-1] - group[0] + 1) * tensor.row_bytes)
        yield np.frombuffer(raw, np.uint8).reshape(-1, tensor.row_bytes)[group - group[0]].tobytes()


def slice_file(
    source: Path, target: Path, tables: Collection[str], kept: Sequence[int], advance: Callable[[float], None]
) -> None:
    """Copy a safetensors file with only the kept rows of these tensors."""
    with source.open("rb") as old, target.open("wb") as new:
        tensors = read_tensors(old, source.name)
        copy_header(old, new, tensors, {one.name: len(rows_of(one, kept)) for one in tensors if one.name in tables})
        for tensor in tensors:
            whole = tensor.name not in tables
            for raw in blocks(old, tensor.start, tensor.size, _BLOCK) if whole else _kept_blocks(old, tensor, kept):
                advance(new.write(raw))


def _check_rows(source: Path, target: Path, tables: Sequence[Tensor], kept: Sequence[int]) -> None:
    with source.open("rb") as old, target.open("rb") as new:
        written = {tensor.name: tensor for tensor in read_tensors(new, source.name)}
        for tensor in tables:
            ids = rows_of(tensor, kept)
            sample = range(len(ids) - 1, -1, -1 - len(ids) // _CHECKED_ROWS)
            if list(raw_rows(old, tensor, (ids[i] for i in sample))) != list(
                raw_rows(new, written[tensor.name], sample)
            ):
                raise BrokenPromiseError(
                    f"The rows of {tensor.name} lost their tokens, so nothing was written. Please report this."
                )


@contextmanager
def sliced(checkpoint: Checkpoint, kept: Sequence[int]) -> Iterator[dict[str, bytes | Path]]:
    """The shards, their index and the modules' weights, for as long as the block lasts."""
    tables, kept = [table.tensor for table in checkpoint.tables], rows_to_keep(checkpoint, kept)
    with checkpoint.local() as paths, TemporaryDirectory(prefix="tokengraft-") as scratch:
        modules = checkpoint.inventory.module_weights
        checkpoint.check_modules(paths)
        files: dict[str, bytes | Path] = {name: paths[name] for name in [*checkpoint.shards, *modules]}
        with accessing(scratch, "write"), working("Slicing the weights") as advance:
            for n, name in enumerate(dict.fromkeys(tensor.file for tensor in tables)):
                here = [tensor for tensor in tables if tensor.file == name]
                files[name] = target = Path(scratch) / str(n)
                slice_file(paths[name], target, {tensor.name for tensor in here}, kept, advance)
                _check_rows(paths[name], target, here, kept)
        if INDEX in paths:
            index = resized_index(paths[INDEX], {tensor: len(rows_of(tensor, kept)) for tensor in tables})
            files[INDEX] = json.dumps(index, indent=2).encode() + b"\n"
        yield files
