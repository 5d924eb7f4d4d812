"""A shard: one file of a corpus, or a stretch of a large one. How it is opened, and how its content is named."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO, Literal

from pydantic import BaseModel, ConfigDict, Field

from tokengraft.errors import TokengraftError
from tokengraft.storage.hub import asking
from tokengraft.storage.locations import accessing, filesystem, is_s3

Format = Literal["unnamed", "text", "json", "csv", "tsv", "table"]  # "unnamed" is text unless it looks otherwise
PLAIN = ("unnamed", "text")
HUB = "hf://datasets/"
COMPRESSED = (".gz", ".gzip", ".bz2", ".xz", ".zst", ".zstd")
FORMATS: dict[str, Format] = {
    **dict.fromkeys([".json", ".jsonl", ".ndjson"], "json"),
    **dict.fromkeys([".parquet", ".pq", ".arrow", ".feather"], "table"),
    ".csv": "csv",
    ".tsv": "tsv",
}
REMOTE_BLOCK = 16 << 20


class Shard(BaseModel):
    """Where it lies is left out when it is dumped, so that a cache key holds only what decides its text."""

    model_config = ConfigDict(frozen=True)
    location: str = Field(exclude=True)
    stamp: str = Field(exclude=True, description="Changes when the file does, and is known without reading it.")
    size: int = Field(exclude=True)
    format: Format
    encoding: str
    text_column: str | None
    digest: str = ""
    span: tuple[int, int] | None = None

    @property
    def name(self) -> str:
        return self.location.rpartition("/")[2]

    @property
    def length(self) -> int:
        return self.span[1] - self.span[0] if self.span else self.size

    @property
    def is_local(self) -> bool:
        return "://" not in self.location


def format_of(location: str) -> Format:
    path = Path(location.lower())
    return FORMATS.get(Path(path.stem).suffix if path.suffix in COMPRESSED else path.suffix, "unnamed")


def local_stamp(path: str) -> tuple[int, str]:
    """A file's size and stamp. No program can set back the ctime, as it can the mtime."""
    status = Path(path).stat()
    # A second write within one tick of the file system's clock would leave the same stamp, so let that tick pass.
    tick = 0.02 if status.st_ctime_ns % 10**9 else 2
    if 0 <= (age := time.time() - status.st_ctime) < tick:
        time.sleep(tick - age)
    return status.st_size, f"{status.st_size}-{status.st_mtime_ns}-{status.st_ctime_ns}"


def s3_stamp(info: dict[str, Any]) -> tuple[int, str]:
    return info["size"], str(info.get("ETag") or f"{info['name']} {info['LastModified']}")


def _check_unchanged(shard: Shard) -> None:
    if shard.location.startswith(HUB):
        return  # the location names a commit
    fs, path = filesystem(shard.location)
    with accessing(shard.location):
        now = s3_stamp(fs.info(path, refresh=True)) if is_s3(shard.location) else local_stamp(path)
    if now != (shard.size, shard.stamp):
        raise TokengraftError(f"{shard.location} changed while it was being read. Run again once it is complete.")


@contextmanager
def _open(location: str) -> Iterator[BinaryIO]:
    if location.startswith(HUB):
        from huggingface_hub import HfFileSystem

        with (
            asking(location.removeprefix(HUB).partition("@")[0], "dataset"),
            HfFileSystem().open(location, "rb", block_size=REMOTE_BLOCK) as file,
        ):
            yield file
    else:
        fs, path = filesystem(location)
        with (
            accessing(location),
            fs.open(path, "rb", block_size=REMOTE_BLOCK) if is_s3(location) else Path(path).open("rb") as file,
        ):
            yield file


@contextmanager
def opened(shard: Shard) -> Iterator[BinaryIO]:
    """The shard's file. Leaving the block fails if it has changed since it was listed, so nothing wrong is cached."""
    try:
        with _open(shard.location) as file:
            yield file
    except TokengraftError:
        _check_unchanged(shard)  # that would be the real cause
        raise
    _check_unchanged(shard)
