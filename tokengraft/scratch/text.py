"""The text that a trainer sees, streamed from the downloaded corpus as lines or as counted words."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain
from pathlib import Path

import numpy as np

from tokengraft.corpus.batch import Ints, count_spaced
from tokengraft.corpus.count.cutting import CODE_POINTS
from tokengraft.corpus.count.excerpt import passages
from tokengraft.corpus.count.tally import Tally
from tokengraft.corpus.threads import for_each, in_parallel
from tokengraft.errors import TokengraftError
from tokengraft.progress import working

# Both libraries take more than linear time over one long word, and SentencePiece skips or aborts on a long line.
MAX_LINE = 4096
_PARTS = re.compile(rf".{{1,{MAX_LINE}}}$|.{{1,{MAX_LINE}}}(?<!\s)(?= )|.{{{MAX_LINE}}}")
_BLOCK = 2**22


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
        tally, groups = Tally(), defaultdict(list)
        for_each(lambda block: tally.add(count_spaced(block, runs=True)[0]), self._blocks("Counting words"))
        for batch in tally:
            for word, count in batch.items():
                groups[count].append(word)
        words = {count: self._lines("\n".join(group)) for count, group in groups.items()}
        if all(word.isspace() for group in words.values() for word in group):
            raise _nothing_left()
        return words


def _count_characters(block: bytes) -> Ints:
    return np.bincount(np.frombuffer(block.decode().encode("utf-32-le"), np.int32))


def _nothing_left() -> TokengraftError:
    return TokengraftError(
        "No text is left to train on without special tokens, rare characters and held-out lines. Give a larger corpus."
    )
