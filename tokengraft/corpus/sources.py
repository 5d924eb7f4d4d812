"""From what the user names to the files, or shards, that hold the text."""

import hashlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from tokengraft.corpus.options import ReadOptions
from tokengraft.errors import TokengraftError
from tokengraft.hub import looks_like_id
from tokengraft.locations import absolute
from tokengraft.store import Store


class Shard(BaseModel):
    location: str
    size: int
    fingerprint: str


def resolve(source: str) -> str:
    return source if looks_like_id(source) else absolute(source)


def list_shards(sources: Sequence[str], options: ReadOptions) -> list[Shard]:
    shards = []
    for source in sources:
        path = Path(source).absolute()
        if not path.exists():
            raise TokengraftError(f"Cannot read {source}: it does not exist. Check the path.")
        for file in sorted(p for p in path.rglob("*") if p.is_file()) if path.is_dir() else [path]:
            s = file.stat()
            shards.append(Shard(location=str(file), size=s.st_size, fingerprint=f"{s.st_mtime_ns}-{s.st_ctime_ns}"))
    return shards


def fingerprint(sources: Sequence[str], options: ReadOptions) -> str:
    return hashlib.sha256(repr(list_shards(sources, options)).encode()).hexdigest()


def as_sources(data: Any, store: Store) -> list[str]:
    if isinstance(data, str | Path):
        return [resolve(str(data))]
    items = list(data)
    if all(Path(item).exists() for item in items):
        return [resolve(str(item)) for item in items]
    return [store.url(store.put("\n".join(items).encode()))]
