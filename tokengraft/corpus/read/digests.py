"""Naming each shard by its content, so that a count is found again after its file is touched, moved or extended."""

import hashlib
import os
import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from pydantic import BaseModel

from tokengraft.corpus.read.chunks import is_plain_text
from tokengraft.corpus.read.readers import head_of, read_blocks
from tokengraft.corpus.read.shards import Shard, opened
from tokengraft.corpus.threads import in_parallel
from tokengraft.progress import working
from tokengraft.storage.locations import accessing, filesystem
from tokengraft.storage.store import Store, digest_file, write_whole

SHARD_BYTES = 1 << 30
REMEMBERED_FROM = 4 << 20


class Part(BaseModel):
    """A shard, by the index of its file."""

    file: int
    span: tuple[int, int] | None
    digest: str = ""

    def of(self, files: Sequence[Shard]) -> Shard:
        return files[self.file].model_copy(update={"span": self.span, "digest": self.digest})


def _spans(file: Shard) -> Sequence[tuple[int, int] | None]:
    if file.size > SHARD_BYTES and file.encoding == "utf-8":
        with opened(file) as stream:
            if is_plain_text(file.format, head_of(stream)):
                return [(start, min(start + SHARD_BYTES, file.size)) for start in range(0, file.size, SHARD_BYTES)]
    return [None]


def _hash(shard: Shard) -> str:
    with opened(shard) as file:
        if not shard.span:
            return digest_file(Path(shard.location))
        digest = hashlib.sha256()
        for block in read_blocks(file, shard, lambda _: None):
            digest.update(block)
        return digest.hexdigest()


def _digest(store: Store, shard: Shard) -> str:
    """A server has one ready. A large local file is hashed once for each stamp."""
    if not shard.is_local:
        return f"{shard.size} {shard.stamp}"
    if shard.size < REMEMBERED_FROM:
        return _hash(shard)
    key = hashlib.sha256(os.fsencode(f"{shard.stamp} {shard.span} {shard.location}")).hexdigest()
    fs, path = filesystem(memo := f"{store.location}/digests/{key}")
    with accessing(store.location), suppress(FileNotFoundError):
        if re.fullmatch(rb"[0-9a-f]{64}", known := fs.cat_file(path)):
            return known.decode()
    write_whole(memo, (digest := _hash(shard)).encode())
    return digest


def identify(store: Store, files: Sequence[Shard]) -> list[Part]:
    parts = [Part(file=index, span=span) for index, file in enumerate(files) for span in _spans(file)]
    with working("Looking at the corpus", sum(file.size for file in files)) as advance:
        for part, digest in zip(parts, in_parallel(lambda part: _digest(store, part.of(files)), parts), strict=True):
            part.digest = digest
            advance(part.of(files).length)
    return parts
