"""From a file's bytes to text: decompression, decoding, and blocks of whole lines. Faults are named by position."""

import codecs
import lzma
import re
from collections.abc import Iterable, Iterator
from itertools import chain
from types import SimpleNamespace
from typing import BinaryIO

import numpy as np
import pyarrow as pa

from tokengraft.corpus.batch import strings
from tokengraft.errors import TokengraftError
from tokengraft.storage.locations import is_outside_fault

CHUNK = 1 << 20  # the words of a larger one would not fit in a core's cache
MAX_RECORD = 128 << 20
MAX_EXPANSION = 500
EXPANSION_CHECKED_FROM = 256 << 20
HEAD = 4096

_CODECS = re.compile(
    rb"(?P<gzip>\x1f\x8b)|(?P<bz2>BZh[1-9](?:1AY&SY|\x17rE8P))|(?P<xz>\xfd7zXZ\0)"
    rb"|(?P<zstd>\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18)"
)


def codec_of(head: bytes) -> str | None:
    return found.lastgroup if (found := _CODECS.match(head)) else None


def start_of(head: bytes, encoding: str) -> str:
    """The first bytes of a file as text, to judge its kind by."""
    return head.decode(encoding, "replace").removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")


def too_long(name: str, place: str) -> TokengraftError:
    return TokengraftError(
        f"{name}, {place}: a line or record is longer than the limit of {MAX_RECORD >> 20} MB. Split it up."
    )


def check_expansion(size: int, stored: int, name: str) -> None:
    if size > max(EXPANSION_CHECKED_FROM, MAX_EXPANSION * stored):
        raise TokengraftError(
            f"{name} expands more than {MAX_EXPANSION} times, which no real text does. If it is meant to, unpack it."
        )


def _from_xz(file: BinaryIO) -> Iterator[bytes]:
    """`lzma.open` would stop without a word at a damaged second stream."""
    waiting = b""
    while waiting := waiting.lstrip(b"\0") or file.read(CHUNK):
        stream = lzma.LZMADecompressor()
        while not stream.eof:
            if stream.needs_input and not (waiting := waiting or file.read(CHUNK)):
                raise EOFError("the stream has no end mark")
            yield stream.decompress(waiting, CHUNK)
            waiting = stream.unused_data


def _from_arrow(file: BinaryIO, codec: str) -> Iterator[bytes]:
    """Arrow's codecs notice both a cut stream and rubbish after one. It would close the file, were it given that."""
    source = SimpleNamespace(read=file.read, close=lambda: None, closed=False)
    with pa.CompressedInputStream(pa.PythonFile(source, "r"), codec) as stream:
        while chunk := stream.read(CHUNK):
            yield chunk


def decompressed(file: BinaryIO, codec: str, name: str) -> Iterator[bytes]:
    size = 0
    try:
        for chunk in filter(None, _from_xz(file) if codec == "xz" else _from_arrow(file, codec)):
            check_expansion(size := size + len(chunk), file.tell(), name)
            yield chunk
    except (EOFError, lzma.LZMAError, OSError) as error:
        if is_outside_fault(error):
            raise
        raise TokengraftError(
            f"{name} is cut short or damaged at or before byte {file.tell():,} ({str(error).strip()}). "
            "Download or compress it again."
        ) from error


def _undecodable(name: str, encoding: str, byte: int, offset: int, line: int | None) -> TokengraftError:
    place = f"line {line:,}, byte offset {offset:,}" if line else f"byte offset {offset:,}"
    return TokengraftError(
        f"{name}, {place}: cannot decode 0x{byte:02x} as {encoding.upper()}. "
        "If the file is text, name its encoding with --encoding."
    )


def decoded(chunks: Iterable[bytes], encoding: str, name: str) -> Iterator[str]:
    """Text with no byte order mark at its start."""
    decoder, offset, line = codecs.getincrementaldecoder(encoding)(), 0, 1
    for chunk in chain(chunks, [b""]):
        state, first = decoder.getstate(), not offset
        offset += len(chunk)
        try:
            text = decoder.decode(chunk, final=not chunk)
        except UnicodeDecodeError as error:
            after = len(error.object) - error.start
            decoder.setstate(state)
            line += decoder.decode(chunk[:-after]).count("\n")
            raise _undecodable(name, encoding, error.object[error.start], offset - after, line) from error
        except UnicodeError as error:
            raise TokengraftError(f"Cannot decode {name}: {error}. Try --encoding {encoding}-le.") from error
        line += text.count("\n")
        if text := text.removeprefix("\ufeff") if first else text:
            yield text


def whole_lines(chunks: Iterable[bytes], name: str) -> Iterator[bytes]:
    """The same bytes, in blocks that end where a line does."""
    waiting: list[bytes | memoryview] = []
    offset = size = 0
    for chunk in chunks:
        # A carriage return at the very end may be half of a CRLF.
        end = chunk.rfind(b"\n") + 1 or chunk.rfind(b"\r", 0, -1) + 1
        if end:
            block = b"".join([*waiting, memoryview(chunk)[:end]])
            waiting, offset, size = [], offset + len(block), 0
            yield block
        waiting.append(chunk[end:])
        if (size := size + len(chunk) - end) > MAX_RECORD:
            raise too_long(name, f"byte offset {offset:,}")
    if size:
        yield b"".join(waiting)


def checked_utf8(blocks: Iterable[bytes], name: str, offset: int = 0) -> Iterator[bytes]:
    """Blocks that are known to be UTF-8, at a fraction of the cost of decoding. `offset` is that of the first."""
    line, from_start = 1, not offset
    for block in blocks:
        try:
            strings(block, np.array([0, len(block)])).validate(full=True)
        except pa.ArrowInvalid:
            try:
                block.decode()
            except UnicodeDecodeError as error:
                line += block.count(b"\n", 0, error.start)
                known = line if from_start else None
                raise _undecodable(name, "utf-8", block[error.start], offset + error.start, known) from None
        yield block if offset else block.removeprefix(codecs.BOM_UTF8)
        offset += len(block)
        line += int(np.count_nonzero(np.frombuffer(block, np.uint8) == ord("\n")))
