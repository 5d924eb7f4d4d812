"""The text of a file, whatever its form, or of a range of its bytes, as blocks of whole lines in UTF-8."""

import codecs
import os
import re
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import chain
from pathlib import Path
from typing import BinaryIO, Literal

import numpy as np
import pyarrow.compute as pc

from tokengraft.corpus.batch import strings, utf8_of
from tokengraft.corpus.passages import short_lines
from tokengraft.corpus.read import streams
from tokengraft.corpus.read.csv_records import csv_texts
from tokengraft.corpus.read.files import COMPRESSED, PLAIN, DataFile, Format, format_of, read_each
from tokengraft.corpus.read.folders import dataset_records
from tokengraft.corpus.read.markup import CONLLU, conllu_texts, refuse_markup
from tokengraft.corpus.read.records import is_table, json_records, table_texts, texts_of
from tokengraft.corpus.read.sources import listing
from tokengraft.errors import TokengraftError
from tokengraft.progress import Advance
from tokengraft.settings.corpus import ReadOptions
from tokengraft.storage.locations import accessing

END_OF_TEXT = "<|endoftext|>"
Mode = Literal["auto", "end_of_text", "line", "character"]
LINE_END = rb"[\n\r]"
_WINDOW = 1 << 16
_SHORTEST_ARCHIVE = 10
_TYPED_BY_HAND = (*PLAIN, "csv", "tsv")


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


class NoTextError(TokengraftError):
    pass


def no_text(sources: Sequence[str]) -> NoTextError:
    return NoTextError(f"There is no text in {', '.join(sources[:10])}: it is empty or blank. Check the path.")


def head_of(stream: BinaryIO) -> bytes:
    stream.seek(0)
    head = stream.read(streams.HEAD)
    stream.seek(0)
    return head


def _looks_like_utf8(head: bytes) -> bool:
    """Text in another encoding is all but never valid UTF-8 for more than a few characters past ASCII."""
    text = head.decode(errors="replace")[:-1]
    return head.startswith(codecs.BOM_UTF8) or ("\ufffd" not in text and sum(char > "\x7f" for char in text) >= 8)


def checked_format(head: bytes, file: DataFile) -> Format:
    """Refuses files that would decode without a fault, and give rubbish."""
    name = file.location
    if head.startswith(b"version https://git-lfs"):
        raise TokengraftError(f"{name} is a Git LFS pointer, not the data. Run `git lfs pull`.")
    if head.startswith(b"PK\3\4") or head[257:].startswith((b"ustar\0", b"ustar  \0")):
        raise TokengraftError(f"{name} is a zip or tar archive, or an Office file. Unpack it, or export its text.")
    if file.format == "table":
        raise TokengraftError(f"{name} does not begin as Parquet or Arrow does, at byte 0. Download or write it again.")
    if file.encoding != "utf-8" and _looks_like_utf8(head):
        raise TokengraftError(
            f"{name} is UTF-8, and would be garbled as {file.encoding.upper()}. "
            f"Leave out --encoding, or give this file as '{name}#encoding=utf-8'."
        )
    if not file.encoding.startswith(("utf-16", "utf-32")) and head.count(0) > 2 + len(head) // 200:
        raise TokengraftError(
            f"Cannot decode {name} as {file.encoding.upper()}: it has NUL bytes from byte offset {head.index(0)} on. "
            "If it is text, name its encoding with --encoding, such as utf-16. If not, leave it out with a glob."
        )
    if file.format == "unnamed":
        if CONLLU.match(start := streams.start_of(head, file.encoding)):
            return "conllu"
        refuse_markup(start, name)
    return file.format


def gathered(texts: Iterable[bytes]) -> Iterator[bytes]:
    """Short texts joined into blocks, each on lines of its own."""
    waiting, size = [], 0
    for text in texts:
        waiting.append(text)
        if (size := size + len(text) + 1) >= streams.CHUNK // 2:
            yield b"\n".join(waiting)
            waiting, size = [], 0
    yield b"\n".join(waiting)


def _blocks(file: DataFile, stream: BinaryIO) -> Iterator[bytes]:
    name, column = file.location, file.text_column
    if file.loader:
        yield from gathered(texts_of(dataset_records(file, stream), column, name))
        return
    head = head_of(stream)
    if is_table(head):
        yield from gathered(table_texts(stream, head, column, name))
        return
    chunks = iter(lambda: stream.read(streams.CHUNK), b"")
    if codec := streams.codec_of(head):
        chunks = streams.decompressed(stream, codec, name)
        chunks = chain([first], chunks) if (first := next(chunks, b"")) else chunks
        head = first[: streams.HEAD]
        if is_table(head):
            with tempfile.TemporaryFile() as unpacked:
                unpacked.writelines(chunks)
                yield from _blocks(file, unpacked)
            return
    elif name.lower().endswith(COMPRESSED) and file.size < _SHORTEST_ARCHIVE:
        raise TokengraftError(f"{name} is empty or cut short, at byte {file.size}. Download or compress it again.")
    form = checked_format(head, file)
    if form == "json":
        records = json_records(streams.decoded(chunks, file.encoding, name), name)
        yield from gathered(texts_of(records, column, name))
        return
    if file.size == len(head) and form in PLAIN and file.encoding == "utf-8" and not (codec or file.span):
        with suppress(UnicodeDecodeError):  # a short cut for tiny files. The long way says where a fault is.
            yield head.decode().removeprefix("\ufeff").encode()
            return
    if file.span:
        blocks = Seams(LINE_END).blocks(stream, name, file.span[0], file.span[1], streams.CHUNK)
    elif file.encoding == "utf-8":
        blocks = streams.checked_utf8(streams.whole_lines(chunks, name), name)
    else:
        blocks = streams.whole_lines(map(str.encode, streams.decoded(chunks, file.encoding, name)), name)
    if form not in PLAIN:
        lines = (line.decode() for block in blocks for line in block.splitlines(keepends=True))
        blocks = gathered(conllu_texts(lines, name) if form == "conllu" else csv_texts(lines, file))
    yield from blocks


def read_blocks(file: DataFile, stream: BinaryIO, advance: Advance = lambda _: None) -> Iterator[bytes]:
    """Lines end in a line feed alone. Progress is in bytes of the file."""
    done = file.span[0] if file.span else 0
    for block in _blocks(file, stream):
        if file.terms and file.format in _TYPED_BY_HAND:  # only JSON and Arrow show that a leading space is meant
            block = b"\n".join(map(bytes.strip, block.splitlines()))
        yield block.replace(b"\r\n", b"\n").replace(b"\r", b"\n") if b"\r" in block else block
        advance(max(0, stream.tell() - done))
        done = max(done, stream.tell())


def _without_blank_lines(block: bytes) -> bytes:
    """Every line that is left ends in a line feed."""
    block += b"" if block.endswith(b"\n") else b"\n"
    lines = strings(block, np.append(0, np.flatnonzero(np.frombuffer(block, np.uint8) == ord("\n")) + 1))
    blank = pc.utf8_is_space(lines)
    return utf8_of(lines.filter(pc.invert(blank)))[0].tobytes() if blank.true_count else block


def filled_blocks(
    files: Sequence[DataFile], sources: Sequence[str], advance: Advance, blank: bool = False
) -> Iterator[bytes]:
    """The lines that are not blank or, with `blank`, all. It is an error if there are none. A weight repeats a file."""
    if odd := next((file for file in files if file.weight % 1), None):
        raise TokengraftError(
            f"{odd.location} is read as running text here, so its weight must be whole. Raise the others' instead."
        )
    repeated = (file for file in files for _ in range(int(file.weight)))
    blocks = read_each(repeated, lambda file, stream: read_blocks(file, stream, advance))
    filled = (
        filter(_without_blank_lines, blocks) if blank else filter(None, map(_without_blank_lines, gathered(blocks)))
    )
    if not (first := next(filled, None)):
        raise no_text(sources)
    return chain([first], filled)


def read_lines(sources: Sequence[str], options: ReadOptions) -> Iterator[str]:
    """The lines that are not blank, as a stream. A very long one comes in passages."""
    for block in filled_blocks(listing(sources, options).files, sources, lambda _: None):
        yield from short_lines(block.split(b"\n")[:-1])
