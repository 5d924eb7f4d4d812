"""The text of a shard, whatever its form, as blocks of whole lines in UTF-8."""

import codecs
import re
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from typing import BinaryIO

import numpy as np
import pyarrow.compute as pc

from tokengraft.corpus.batch import strings, utf8_of
from tokengraft.corpus.read import streams, tables
from tokengraft.corpus.read.chunks import LINE_END, Seams
from tokengraft.corpus.read.columns import texts_of
from tokengraft.corpus.read.csv_records import csv_texts
from tokengraft.corpus.read.json_records import json_records
from tokengraft.corpus.read.shards import COMPRESSED, PLAIN, Shard, opened
from tokengraft.corpus.read.sources import Listing, listing
from tokengraft.errors import TokengraftError
from tokengraft.progress import Advance, working
from tokengraft.settings.corpus import ReadOptions
from tokengraft.storage.store import Artifact, Store

_SHORTEST_ARCHIVE = 10
_JSON_RECORD = re.compile(rb'(\xef\xbb\xbf)?(\[\s*)?\{(?=\s*")[^}]*"text" ?:')


def no_text(sources: Sequence[str]) -> TokengraftError:
    return TokengraftError(f"There is no text in {', '.join(sources)}: it is empty or blank. Check the path.")


def head_of(file: BinaryIO) -> bytes:
    file.seek(0)
    head = file.read(streams.HEAD)
    file.seek(0)
    return head


def _looks_like_utf8(head: bytes) -> bool:
    """Text in another encoding is all but never valid UTF-8 for more than a few characters past ASCII."""
    text = head.decode(errors="replace")[:-1]
    return head.startswith(codecs.BOM_UTF8) or ("\ufffd" not in text and sum(char > "\x7f" for char in text) >= 8)


def refuse_impostors(head: bytes, shard: Shard) -> None:
    """Files that would decode without a fault, and give rubbish."""
    name = shard.location
    if head.startswith(b"version https://git-lfs"):
        raise TokengraftError(f"{name} is a Git LFS pointer, not the data. Run `git lfs pull`.")
    if head.startswith(b"PK\3\4") or head[257:263] in (b"ustar\0", b"ustar "):
        raise TokengraftError(f"{name} is a zip or tar archive, or an Office file. Unpack it, or export its text.")
    if shard.format == "table":
        raise TokengraftError(f"{name} does not begin as Parquet or Arrow does, at byte 0. Download or write it again.")
    if shard.format == "unnamed" and _JSON_RECORD.match(head):
        raise TokengraftError(f"{name} looks like JSON, but is not named so. Give --data-format json, or text.")
    if shard.encoding != "utf-8" and _looks_like_utf8(head):
        raise TokengraftError(
            f"{name} is UTF-8, and would be garbled as {shard.encoding.upper()}. "
            f"Leave out --encoding, or give this file as '{name}#encoding=utf-8'."
        )
    if not shard.encoding.startswith(("utf-16", "utf-32")) and head.count(0) > 2 + len(head) // 200:
        raise TokengraftError(
            f"Cannot decode {name} as {shard.encoding.upper()}: it has NUL bytes from byte offset {head.index(0)} on. "
            "If it is text, name its encoding with --encoding, such as utf-16. If not, leave it out with a glob."
        )


def _gathered(texts: Iterable[bytes]) -> Iterator[bytes]:
    waiting, size = [], 0
    for text in texts:
        waiting.append(text)
        if (size := size + len(text) + 1) >= streams.CHUNK:
            yield b"\n".join(waiting)
            waiting, size = [], 0
    yield b"\n".join(waiting)


def _blocks(file: BinaryIO, shard: Shard) -> Iterator[bytes]:
    name, column = shard.location, shard.text_column
    head = head_of(file)
    if tables.is_table(head):
        yield from _gathered(tables.table_texts(file, head, column, name))
        return
    chunks = iter(lambda: file.read(streams.CHUNK), b"")
    if codec := streams.codec_of(head):
        chunks = streams.decompressed(file, codec, name)
        chunks = chain([first], chunks) if (first := next(chunks, b"")) else chunks
        head = first[: streams.HEAD]
        if tables.is_table(head):
            with tempfile.TemporaryFile() as unpacked:
                unpacked.writelines(chunks)
                yield from _blocks(unpacked, shard)
            return
    elif name.lower().endswith(COMPRESSED) and shard.size < _SHORTEST_ARCHIVE:
        raise TokengraftError(f"{name} is empty or cut short, at byte {shard.size}. Download or compress it again.")
    refuse_impostors(head, shard)
    if shard.format == "json":
        records = json_records(streams.decoded(chunks, shard.encoding, name), name)
        yield from _gathered(texts_of(records, column, name))
        return
    if shard.span:
        blocks = Seams(LINE_END).blocks(file, name, *shard.span, streams.CHUNK)
    elif shard.encoding == "utf-8":
        blocks = streams.checked_utf8(streams.whole_lines(chunks, name), name)
    else:
        blocks = streams.whole_lines(map(str.encode, streams.decoded(chunks, shard.encoding, name)), name)
    if shard.format not in PLAIN:
        lines = (line.decode() for block in blocks for line in block.splitlines(keepends=True))
        blocks = _gathered(csv_texts(lines, "\t" if shard.format == "tsv" else ",", column, name))
    yield from blocks


def read_blocks(file: BinaryIO, shard: Shard, advance: Advance) -> Iterator[bytes]:
    """Lines end in a line feed alone. Progress is in bytes of the file."""
    done = shard.span[0] if shard.span else 0
    for block in _blocks(file, shard):
        yield block.replace(b"\r\n", b"\n").replace(b"\r", b"\n") if b"\r" in block else block
        advance(max(0, file.tell() - done))
        done = max(done, file.tell())


def _without_blank_lines(block: bytes) -> bytes:
    """Every line that is left ends in a line feed."""
    block += b"" if block.endswith(b"\n") else b"\n"
    lines = strings(block, np.append(0, np.flatnonzero(np.frombuffer(block, np.uint8) == ord("\n")) + 1))
    blank = pc.utf8_is_space(lines)
    return utf8_of(lines.filter(pc.invert(blank)))[0].tobytes() if blank.true_count else block


def _filled_blocks(files: Listing, advance: Advance) -> Iterator[bytes]:
    empty = True
    for shard in files.shards:
        with opened(shard) as file:
            for block in filter(None, map(_without_blank_lines, read_blocks(file, shard, advance))):
                empty = False
                yield block
    if empty:
        raise no_text(files.sources)


def read_lines(sources: Sequence[str], options: ReadOptions) -> Iterator[str]:
    """The lines that are not blank, as a stream."""
    for block in _filled_blocks(listing(sources, options), lambda _: None):
        yield from block.decode().split("\n")[:-1]


def store_text(store: Store, files: Listing) -> Artifact:
    """The lines that are not blank, joined by line feeds."""
    with streams.scratch_file() as path, working("Reading text", sum(shard.size for shard in files.shards)) as advance:
        with path.open("wb") as file:
            file.writelines(_filled_blocks(files, advance))
            file.truncate(file.tell() - 1)
        return store.put(path)
