"""Places at which a large text file can be divided, and the text that belongs to a range of its bytes."""

import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO, Literal

from tokengraft.corpus.read import streams
from tokengraft.corpus.read.files import Format, format_of
from tokengraft.corpus.read.markup import CONLLU
from tokengraft.corpus.read.tables import is_table
from tokengraft.errors import TokengraftError
from tokengraft.storage.locations import accessing

END_OF_TEXT = "<|endoftext|>"
Mode = Literal["auto", "end_of_text", "line", "character"]
LINE_END = rb"[\n\r]"
_WINDOW = 1 << 16


def is_plain_text(form: Format, head: bytes) -> bool:
    prose = form == "text" or (form == "unnamed" and not CONLLU.match(streams.start_of(head, "utf-8")))
    return prose and not streams.codec_of(head) and not is_table(head)


class Seams:
    """The offsets at which a match of a pattern ends. A match is at most `width` bytes long."""

    def __init__(self, pattern: bytes, width: int = 1) -> None:
        self._search, self._width = re.compile(pattern).search, width

    def next(self, file: BinaryIO, offset: int, limit: int) -> int:
        """The first seam from `offset` on, or else `limit`. A file's start is a seam."""
        if offset <= 0:
            return 0
        for start in range(offset, limit, _WINDOW):
            origin = file.seek(max(0, start - self._width))
            window = file.read(_WINDOW + self._width)
            found = self._search(window)
            while found and origin + found.end() < offset:
                found = self._search(window, found.start() + 1)
            if found:
                return min(origin + found.end(), limit)
        return limit

    def blocks(self, file: BinaryIO, name: str, start: int, end: int, size: int) -> Iterator[bytes]:
        """What begins within a range, in blocks of about `size` bytes, so that ranges add up wherever they meet."""
        total = file.seek(0, os.SEEK_END)
        end = min(end, total)
        start = self.next(file, start, end)

        def read(start: int) -> Iterator[bytes]:
            while start < end:
                stop = self.next(file, min(start + size, end), min(total, start + size + streams.MAX_RECORD + 1))
                if stop - start > size + streams.MAX_RECORD:
                    raise streams.too_long(name, f"near byte offset {start + size:,}")
                file.seek(start)
                yield file.read(stop - start)
                start = stop

        return streams.checked_utf8(read(start), name, start)


def chunk_boundaries(
    path: str | Path, chunk_size: int = 64 << 20, mode: Mode = "auto", end_of_text: str = END_OF_TEXT
) -> list[int]:
    """Byte offsets from 0 to the size of a UTF-8 file, at least `chunk_size` apart but for the last.

    Each lies just after an end-of-text token, a line or a character, as `mode` says. "auto" takes the first of those
    three that can be had within another `chunk_size` bytes.
    """
    token = end_of_text.encode()
    kinds = {
        "end_of_text": Seams(re.escape(token), len(token)),
        "line": Seams(rb"\n"),
        "character": Seams(rb"(?s).(?=[^\x80-\xbf])", 2),
    }
    if chunk_size < 1 or not token or mode not in ("auto", *kinds):
        raise TokengraftError(
            f"Give a chunk size above 0, an end-of-text token, and a mode of auto, {', '.join(kinds)}."
        )
    with accessing(str(path)), Path(path).open("rb") as file:
        if not is_plain_text(format_of(str(path)), file.read(streams.HEAD)):
            raise TokengraftError(f"{path} is not uncompressed plain text, so it has no chunks. Count it whole.")
        size, boundaries = file.seek(0, os.SEEK_END), [0]
        while boundaries[-1] < size:
            goal = boundaries[-1] + chunk_size
            if mode == "auto":
                limit = min(size, goal + max(chunk_size, 4))
                found = (seams.next(file, goal, limit) for seams in kinds.values())
                boundaries.append(next((seam for seam in found if seam < limit), limit))
            else:
                boundaries.append(kinds[mode].next(file, goal, size))
    return boundaries
