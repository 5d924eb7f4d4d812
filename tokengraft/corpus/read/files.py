"""One file of a corpus, or a stretch of a large one: what is known of it before it is read, and how it is opened."""

import io
import json
import os
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import groupby
from typing import Any, BinaryIO, Literal, NamedTuple, TypeVar

from tokengraft.corpus.threads import in_parallel
from tokengraft.errors import TokengraftError
from tokengraft.storage import hub
from tokengraft.storage.locations import accessing, filesystem, is_s3
from tokengraft.storage.store import Artifact, Store

Format = Literal[
    "unnamed", "text", "json", "csv", "tsv", "conllu", "table"
]  # "unnamed" is text unless it looks otherwise
PLAIN = ("unnamed", "text")
HUB = "hf://datasets/"
COMPRESSED = (".gz", ".gzip", ".bz2", ".xz", ".zst", ".zstd")
FORMATS: dict[str, Format] = {
    **dict.fromkeys([".json", ".jsonl", ".ndjson"], "json"),
    **dict.fromkeys([".parquet", ".pq", ".arrow", ".feather"], "table"),
    ".csv": "csv",
    ".tsv": "tsv",
    ".conllu": "conllu",
}
SMALL = 4 << 20  # a smaller file is read in one go, and shares its shard with others
REMOTE_BLOCK = 16 << 20
_REQUESTS = 8
T = TypeVar("T")


class DataFile(NamedTuple):
    location: str
    size: int
    stamp: str  # changes when the file does, and is known without reading it
    format: Format = "unnamed"
    encoding: str = "utf-8"
    text_column: str | None = None
    loader: dict[str, Any] | None = None  # the arguments of `load_dataset`, where only it can read the file
    span: Sequence[int] | None = None  # the lines that begin in this range of bytes
    terms: bool = False  # a list of terms. A table's first row is not lightly taken for a header
    weight: float = 1
    source: int = 0  # its place among the sources, if they are few enough to be told apart

    @property
    def name(self) -> str:
        return self.location.rpartition("/")[2]

    @property
    def length(self) -> int:
        return self.span[1] - self.span[0] if self.span else self.size

    @property
    def is_small(self) -> bool:
        return self.size < SMALL and not self.span

    @property
    def is_local(self) -> bool:
        return "://" not in self.location


def save_files(store: Store, files: Sequence[DataFile]) -> Artifact:
    return store.put(json.dumps(files).encode())


def load_files(store: Store, files: Artifact) -> list[DataFile]:
    return [DataFile(*fields) for fields in json.loads(store.read(files))]


def format_of(location: str) -> Format:
    stem, dot, suffix = location.lower().rpartition(".")
    return FORMATS.get("." + stem.rpartition(".")[2] if dot + suffix in COMPRESSED else dot + suffix, "unnamed")


def local_stamp(status: os.stat_result) -> tuple[int, str]:
    """A file's size and stamp. No program can set back the ctime, as it can the mtime."""
    # A second write within one tick of the file system's clock would leave the same stamp, so let that tick pass.
    tick = 0.02 if status.st_ctime_ns % 10**9 else 2
    if 0 <= (age := time.time() - status.st_ctime) < tick:
        time.sleep(tick - age)
    return status.st_size, f"{status.st_size}-{status.st_mtime_ns}-{status.st_ctime_ns}"


def s3_stamp(info: dict[str, Any]) -> tuple[int, str]:
    return info["size"], str(info.get("ETag") or f"{info['name']} {info['LastModified']}")


def _check_unchanged(file: DataFile) -> None:
    if file.location.startswith(HUB):
        return  # the location names a commit
    with accessing(file.location):
        if file.is_local:
            now = local_stamp(os.stat(file.location))  # noqa: PTH116
        else:
            now = s3_stamp(filesystem(file.location)[0].info(file.location, refresh=True))
    if now != (file.size, file.stamp):
        raise TokengraftError(f"{file.location} changed while it was being read. Run again once it is complete.")


@contextmanager
def opened(file: DataFile) -> Iterator[BinaryIO]:
    """Leaving the block fails if the file has changed since it was listed, so that nothing wrong is cached."""
    location = file.location
    if location.startswith(HUB):
        faults, fs = hub.asking(location.removeprefix(HUB).partition("@")[0], "dataset"), hub.filesystem()
    else:
        faults, fs = accessing(location), filesystem(location)[0] if is_s3(location) else None
    try:
        with faults, fs.open(location, "rb", block_size=REMOTE_BLOCK) if fs else open(location, "rb") as stream:  # noqa: PTH123
            yield stream
    except TokengraftError:
        _check_unchanged(file)  # that would be the real cause
        raise
    _check_unchanged(file)


def read_small(file: DataFile) -> bytes:
    """A whole file. A local one is read with bare system calls, since a corpus may have millions."""
    if file.is_local:
        with suppress(OSError):  # `opened` will explain it
            descriptor = os.open(file.location, os.O_RDONLY)
            try:
                content, now = os.read(descriptor, file.size), local_stamp(os.fstat(descriptor))
            finally:
                os.close(descriptor)
            if now == (len(content), file.stamp):
                return content
    with opened(file) as stream:
        return stream.read()


def read_each(files: Iterable[DataFile], read: Callable[[DataFile, BinaryIO], Iterable[T]]) -> Iterator[T]:
    """What `read` yields for each file in turn. Small files on a server are fetched several at a time."""
    for (small, local), group in groupby(files, lambda file: (file.is_small, file.is_local)):
        if small:
            for file, content in in_parallel(lambda file: (file, read_small(file)), group, 1 if local else _REQUESTS):
                yield from read(file, io.BytesIO(content))
        else:
            for file in group:
                with opened(file) as stream:
                    yield from read(file, stream)
