"""The text that a trainer sees, streamed from the downloaded corpus as lines or as counted words."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain
from pathlib import Path

import numpy as np
import pyarrow as pa

from tokengraft.corpus.batch import Ints
from tokengraft.corpus.count.cutting import CODE_POINTS
from tokengraft.corpus.count.excerpt import passages
from tokengraft.corpus.threads import in_parallel
from tokengraft.errors import TokengraftError
from tokengraft.progress import working

# Both libraries take more than linear time over one long word, and SentencePiece skips or aborts on a long line.
MAX_LINE = 4096
_PARTS = re.compile(rf".{{1,{MAX_LINE}}}$|.{{1,{MAX_LINE}}}(?<!\s)(?= )|.{{{MAX_LINE}}}")
_BLOCK = 2**22
_MERGE_EVERY = 2_000_000

Counted = tuple[pa.Array, np.ndarray]  # distinct words, and their counts


@dataclass
class TrainingText:
    """A file's lines, less the held-out ones and any character not among `characters`, and cut at `boundaries`."""

    path: Path
    held_out: Collection[bytes] = frozenset()
    characters: Collection[str] | None = None
    boundaries: Collection[str] = ()
    has_tabs: bool = field(default=False, init=False)  # known once the text has been read

    def _blocks(self, label: str) -> Iterator[bytes]:
        boundaries = sorted((boundary.encode() for boundary in self.boundaries), key=len, reverse=True)
        with self.path.open("rb") as file, working(label, self.path.stat().st_size) as advance:
            while block := file.read(_BLOCK) + file.readline():
                size, self.has_tabs = len(block), self.has_tabs or b"\t" in block
                if self.held_out:
                    lines = chain.from_iterable(map(passages, block.split(b"\n")))
                    block = b"\n".join(line for line in lines if line not in self.held_out)
                for boundary in boundaries:
                    if boundary[:1] in block:  # far quicker than a search for the whole
                        block = block.replace(boundary, b"\n")
                yield block
                advance(size)

    @cached_property
    def _unwanted(self) -> re.Pattern[str]:
        return re.compile(rf"[^\s{re.escape(''.join(self.characters or ()))}]+")

    def _lines(self, text: str) -> list[str]:
        lines = (text if self.characters is None else self._unwanted.sub("", text)).split("\n")
        if max(map(len, lines)) > MAX_LINE:
            lines = [part for line in lines for part in _PARTS.findall(line)]
        return list(filter(None, lines))

    def batches(self, label: str) -> Iterator[list[str]]:
        """Lists of lines, none of them empty or longer than MAX_LINE characters."""
        empty = True
        for block in self._blocks(label):
            if lines := self._lines(block.decode()):
                empty = empty and all(map(str.isspace, lines))
                yield lines
        if empty:
            raise _nothing_left()

    def count_characters(self) -> Ints:
        """A count for each code point, before any is deleted. Whitespace counts as zero."""
        totals = np.zeros(CODE_POINTS, np.int64)
        for found in in_parallel(_count_characters, self._blocks("Filtering characters")):
            totals[: len(found)] += found
        totals[[code for code in np.flatnonzero(totals) if chr(code).isspace()]] = 0
        return totals

    def is_spaced(self) -> bool:
        """Whether the text starts out with spaces between its words, so that counting them will shrink it."""
        with self.path.open("rb") as file:
            start = file.read(_BLOCK)
        return start.count(b" ") * 30 > len(start)

    def words_by_count(self) -> dict[int, list[str]]:
        """Each distinct word, with the whitespace before it: {2: ["The", " cat"], 1: ["  sat"]}."""
        counted: list[Counted] = []
        for found in in_parallel(_count_words, self._blocks("Counting words")):
            counted.append(found)
            if sum(len(counts) for _, counts in counted[1:]) > max(_MERGE_EVERY, len(counted[0][1])):
                counted = [_merged(counted)]
        distinct, counts = _merged(counted)
        groups = defaultdict(list)
        for word, count in zip(distinct.to_pylist(), counts.tolist(), strict=True):
            groups[count].append(word)
        words = {count: self._lines("\n".join(group)) for count, group in groups.items()}
        if all(word.isspace() for group in words.values() for word in group):
            raise _nothing_left()
        return words


def _count_characters(block: bytes) -> Ints:
    return np.bincount(np.frombuffer(block.decode().encode("utf-32-le"), np.int32))


def _count_words(block: bytes) -> Counted:
    """Cut before each line end, and before each space that does not follow other whitespace."""
    data = np.frombuffer(b"\n\n\n" + block, np.uint8)
    cuts = np.flatnonzero((data == ord(" ")) | (data == ord("\n")))[2:]
    third, second, last = (data[cuts - back] for back in (3, 2, 1))
    # These take in the UTF-8 of every whitespace character. They take in some others too, where not to cut is harmless.
    wide = (third >= 0xE1) & (third <= 0xE3) & ((second <= 0x81) | (second == 0x9A))
    after_whitespace = (last <= 0x20) | (second == 0xC2) | wide
    offsets = np.append(cuts[~after_whitespace | (data[cuts] == ord("\n"))], len(data))
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(data)]
    counted = pa.Array.from_buffers(pa.large_string(), len(offsets) - 1, buffers).value_counts()
    return counted.field("values"), np.from_dlpack(counted.field("counts"))


def _merged(counted: list[Counted]) -> Counted:
    """Arrow's own grouping and `to_numpy` would import pandas, which takes longer than all of this."""
    words, counts = zip(*counted, strict=True)
    encoded = pa.concat_arrays(words).dictionary_encode()
    return encoded.dictionary, np.bincount(np.from_dlpack(encoded.indices), np.concatenate(counts)).astype(np.int64)


def _nothing_left() -> TokengraftError:
    return TokengraftError(
        "No text is left to train on without special tokens, rare characters and held-out lines. Give a larger corpus."
    )
