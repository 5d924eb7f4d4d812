"""Shards, the units that are counted and cached: a stretch of a huge file, one file, or many small ones.

A shard is named by its content, so that its counts are found again after a file is touched, moved or extended.
"""

import hashlib
import os
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import groupby
from typing import BinaryIO

from pydantic import BaseModel

from tokengraft.corpus.read.files import SMALL, DataFile, opened, read_small, save_files
from tokengraft.corpus.read.readers import head_of, is_plain_text, read_blocks
from tokengraft.corpus.threads import in_parallel
from tokengraft.progress import working
from tokengraft.storage.locations import accessing, filesystem
from tokengraft.storage.store import Artifact, Store

SHARD_BYTES = 1 << 30
PACK_BYTES = 32 << 20
_OPENING_BYTES = 2048  # opening a file takes about as long as counting this much
_LEAST_PACKS = 8

Named = tuple[int, DataFile]  # the digest of all that decides a file's text, and the file


class Shard(BaseModel):
    name: str
    digest: str  # of all that decides its text, and not of where it lies
    files: Artifact
    source: int = 0
    weight: float = 1  # applied after counting, so that a new weight counts nothing again


def _stretches(file: DataFile) -> list[DataFile]:
    if file.size > SHARD_BYTES and file.encoding == "utf-8" and not file.loader:
        with opened(file) as stream:
            if is_plain_text(file.format, head_of(stream)):
                starts = range(0, file.size, SHARD_BYTES)
                return [file._replace(span=(start, min(start + SHARD_BYTES, file.size))) for start in starts]
    return [file]


def _hash(file: DataFile, stream: BinaryIO) -> str:
    digest = hashlib.sha256()
    for block in read_blocks(file, stream) if file.span else iter(lambda: stream.read(SMALL), b""):
        digest.update(block)
    return digest.hexdigest()


def _content(store: Store, file: DataFile) -> str:
    """A server has a digest ready. A large local file is hashed once for each stamp."""
    if not file.is_local:
        return f"{file.size} {file.stamp}"
    if file.is_small:
        return hashlib.sha256(read_small(file)).hexdigest()
    key = hashlib.sha256(os.fsencode(f"{file.stamp} {file.span} {file.location}")).hexdigest()
    fs, path = filesystem(memo := f"{store.location}/digests/{key}")
    with accessing(store.location), suppress(FileNotFoundError):
        if re.fullmatch(rb"[0-9a-f]{64}", known := fs.cat_file(path)):
            return known.decode()
    with opened(file) as stream:
        digest = _hash(file, stream)
    store.write(memo, digest.encode())
    return digest


def _packs(files: list[Named], bits: int = 0) -> Iterator[list[Named]]:
    """Halve sorted files by the next bit of their digests until each part is small enough.

    Content alone decides where a file goes, so adding or removing one changes only its own pack.
    """
    light = sum(file.size + _OPENING_BYTES for _, file in files) <= PACK_BYTES
    if files[0][0] == files[-1][0] or (light and 1 << bits >= _LEAST_PACKS):
        yield files
    else:
        for _, half in groupby(files, lambda named: named[0] >> 255 - bits):
            yield from _packs(list(half), bits + 1)


def _grouped(files: list[Named]) -> list[list[Named]]:
    small = sorted((one for one in files if one[1].is_small), key=lambda one: one[0])
    if len(small) <= _LEAST_PACKS:
        return [[one] for one in files]
    return [*([one] for one in files if not one[1].is_small), *_packs(small)]


def make_shards(store: Store, files: Sequence[DataFile]) -> list[Shard]:
    def identify(file: DataFile) -> Named:
        identity = (
            f"{_content(store, file)} {file.format} {file.encoding} {file.text_column!r} {file.loader} {file.span}"
        )
        return int.from_bytes(hashlib.sha256(identity.encode()).digest()), file

    def shard(pack: list[Named], source: int, weight: float) -> Shard:
        name = min(file.name for _, file in pack)
        if len(pack) > 1:
            name += f" and {len(pack) - 1:,} more"
        digest = hashlib.sha256(b"".join(digest.to_bytes(32) for digest, _ in pack)).hexdigest()
        files = sorted((file if weight == 1 else file._replace(weight=1) for _, file in pack), key=lambda f: f.location)
        return Shard(name=name, digest=digest, files=save_files(store, files), source=source, weight=weight)

    parts = [part for file in files for part in _stretches(file)]
    named = defaultdict(list)
    with working("Looking at the corpus", sum(file.size for file in files)) as advance:
        for small, group in groupby(parts, lambda part: part.is_small):
            for one in in_parallel(identify, group, 1 if small else None):  # for small files, threads only cost time
                named[one[1].source, one[1].weight].append(one)
                advance(one[1].length)
    return [shard(pack, *group) for group, members in named.items() for pack in _grouped(members)]
