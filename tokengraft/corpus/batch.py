"""Words with their counts, in Arrow and NumPy arrays, which work without the GIL.

`pa.array` and `to_numpy` are avoided: they import pandas, which takes longer than counting a small corpus.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

Ints = NDArray[Any]
Mask = NDArray[np.bool_]

_WIDE_SPACES = [int.from_bytes(c.encode().ljust(3, b"\0")) for c in map(chr, range(0x80, 0x3001)) if c.isspace()]
_ROW_WEIGHT = 32
_SLICE_WEIGHT = 1 << 20


def strings(data: Any, offsets: Ints) -> pa.StringArray:
    """The stretches of UTF-8 between offsets, with no copy of the text."""
    return pa.StringArray.from_buffers(len(offsets) - 1, pa.py_buffer(offsets.astype(np.int32)), pa.py_buffer(data))


def arrow(values: Ints) -> pa.Array:
    data = np.packbits(values, bitorder="little") if values.dtype == bool else np.ascontiguousarray(values)
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), [None, pa.py_buffer(data)])


def as_numpy(numbers: pa.Array) -> Ints:
    return np.from_dlpack(numbers)


def as_mask(flags: pa.BooleanArray) -> Mask:
    return as_numpy(flags.cast(pa.uint8())).astype(bool)


def offsets_of(lengths: Any) -> Ints:
    return np.concatenate([[0], np.cumsum(lengths, dtype=np.int64)])


def utf8_of(words: pa.StringArray) -> tuple[NDArray[np.uint8], Ints]:
    """The bytes of all the words, and the offset of each in them."""
    _, offsets, data = words.buffers()
    offsets = np.frombuffer(offsets, np.int32, len(words) + 1, words.offset * 4)
    return np.frombuffer(data or b"", np.uint8)[offsets[0] : offsets[-1]], offsets - offsets[0]


def _holds_whitespace(data: NDArray[np.uint8]) -> bool:
    """May err towards yes. Past ASCII, the whitespace is U+0085, U+00A0, U+1680, U+3000 and some of U+20xx."""
    starts = np.flatnonzero((data == 0xC2) | (data - np.uint8(0xE1) < 3))
    first, second, third = (data[np.minimum(starts + n, len(data) - 1)].astype(np.int32) for n in range(3))
    keys = first << 16 | second << 8 | np.where(first == 0xC2, 0, third)
    return bool((data <= ord(" ")).any() or np.isin(keys, _WIDE_SPACES).any())


@dataclass(frozen=True)
class Batch:
    """A word may occur more than once, and a count may be negative, until the batch is folded."""

    words: pa.StringArray
    counts: Ints

    @classmethod
    def of(cls, counts: Mapping[str, int]) -> "Batch":
        words = [word.encode() for word in counts]
        offsets = offsets_of(list(map(len, words)))
        return cls(strings(b"".join(words), offsets), np.fromiter(counts.values(), np.int64, len(words)))

    @classmethod
    def joined(cls, batches: Sequence["Batch"]) -> "Batch":
        batches = batches or [cls.of({})]
        return cls(pa.concat_arrays([one.words for one in batches]), np.concatenate([one.counts for one in batches]))

    def __len__(self) -> int:
        return len(self.counts)

    def __getitem__(self, rows: slice | Mask) -> "Batch":
        words = self.words[rows] if isinstance(rows, slice) else self.words.filter(arrow(rows))
        return Batch(words, self.counts[rows])

    def items(self) -> Iterator[tuple[str, int]]:
        return zip(self.words.to_pylist(), self.counts.tolist(), strict=True)

    @property
    def sizes(self) -> Ints:
        return as_numpy(pc.binary_length(self.words)).astype(np.int64)

    @property
    def weight(self) -> int:
        """About how many bytes the batch takes while it is worked on."""
        return self.words.nbytes + _ROW_WEIGHT * len(self)

    def code_points(self) -> tuple[Ints, Ints]:
        """The characters of all the words, and the index of each word's first, with the total at the end."""
        text = str(utf8_of(self.words)[0].data, "utf-8")
        return np.frombuffer(text.encode("utf-32-le"), np.uint32), offsets_of(as_numpy(pc.utf8_length(self.words)))

    def slices(self) -> Iterator["Batch"]:
        """In parts of bounded weight, cut where the rows alone decide."""
        parts = offsets_of(self.sizes + _ROW_WEIGHT)[:-1] // _SLICE_WEIGHT
        for start, end in pairwise([*np.flatnonzero(np.diff(parts, prepend=-1)).tolist(), len(self)]):
            yield self[start:end]

    def sorted(self) -> "Batch":
        order = pc.array_sort_indices(self.words)
        return Batch(self.words.take(order), self.counts[as_numpy(order)])

    def split_at_whitespace(self) -> "Batch":
        """Each word as `str.split` would leave it."""
        trimmed = Batch(pc.ascii_rtrim(self.words, " \n"), self.counts)
        if not _holds_whitespace(utf8_of(trimmed.words)[0]):  # several times quicker to find out than to split
            filled = trimmed.sizes > 0
            return trimmed if filled.all() else trimmed[filled]
        parts = pc.utf8_split_whitespace(self.words)
        split = Batch(parts.flatten(), np.repeat(self.counts, np.diff(as_numpy(parts.offsets))))
        return split[split.sizes > 0]


def fold(batches: Sequence[Batch]) -> Batch:
    """Each word once, with the sum of its counts, unless that is zero."""
    batches = [batch for batch in batches if len(batch)]
    if not batches:
        return Batch.of({})
    encoded = pc.dictionary_encode(pa.chunked_array([batch.words for batch in batches]))
    words = encoded.chunk(0).dictionary
    totals = np.zeros(len(words), np.int64)
    for chunk, batch in zip(encoded.chunks, batches, strict=True):
        np.add.at(totals, as_numpy(chunk.indices), batch.counts)
    return Batch(words, totals) if totals.all() else Batch(words, totals)[totals != 0]


def count_words(block: bytes) -> Batch:
    """What `Counter(block.decode().split())` gives, several times sooner."""
    # Each word keeps the space after it, so that the words tile the block. Other kinds of whitespace are rare,
    # and are looked for in the distinct words only.
    data = np.frombuffer(block, np.uint8)
    ends = np.flatnonzero((data == ord(" ")) | (data == ord("\n"))) + 1
    found = pc.dictionary_encode(strings(block, np.concatenate([[0], ends, [len(block)]])))
    return Batch(found.dictionary, np.bincount(as_numpy(found.indices))).split_at_whitespace()
