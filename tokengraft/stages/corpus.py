"""The corpus stages: list ─► download ─► count (for each shard) ─► filter.

What they take and return is small. Anything that grows with the corpus is an artifact in the store.
"""

import hashlib
import json
from collections.abc import Sequence

from pydantic import BaseModel

from tokengraft.corpus.count.counting import ShardCounts, count_shard
from tokengraft.corpus.count.excerpt import Excerpt
from tokengraft.corpus.count.prepare import CorpusRef, combine, load_corpus, save_corpus
from tokengraft.corpus.countfile import is_saved_counts
from tokengraft.corpus.read import shards, streams
from tokengraft.corpus.read.digests import identify
from tokengraft.corpus.read.readers import no_text, store_text
from tokengraft.corpus.read.sources import Listing, listing
from tokengraft.corpus.read.tables import needs_running_text
from tokengraft.settings.corpus import CountOptions, ReadOptions
from tokengraft.storage.store import Artifact, Store

__all__ = [
    "CorpusRef",
    "FileList",
    "Shard",
    "ShardCounts",
    "count",
    "download",
    "download_text",
    "filter_counts",
    "hold_out_lines",
    "list_files",
    "load_corpus",
    "read_corpus",
]


class FileList(BaseModel):
    sources: list[str]
    notes: list[str]
    fingerprint: str  # changes when any file does, or a dataset's revision
    files: Artifact


class Shard(BaseModel):
    name: str
    digest: str  # of all that decides its text, and not of where it lies
    files: Artifact


def _save(store: Store, files: Sequence[shards.Shard]) -> Artifact:
    return store.put(json.dumps([vars(file) for file in files]).encode())


def _load(store: Store, files: Artifact) -> list[shards.Shard]:
    return [shards.Shard(**file) for file in json.loads(store.read(files))]


def list_files(store: Store, sources: Sequence[str], reading: ReadOptions) -> FileList:
    """Find the files that the sources name. No text is read."""
    found = listing(sources, reading)
    return FileList(
        sources=found.sources, notes=found.notes, fingerprint=found.fingerprint, files=_save(store, found.shards)
    )


def download(store: Store, files: FileList) -> list[Shard]:
    """Divide the files into shards, named by content. Nothing is copied: `count` streams text from where it lies."""
    found = _load(store, files.files)
    return [
        Shard(
            name=one.name, digest=hashlib.sha256(one.model_dump_json().encode()).hexdigest(), files=_save(store, [one])
        )
        for one in (part.of(found) for part in identify(store, found))
    ]


def download_text(store: Store, files: FileList) -> Artifact:
    """Copy the lines that are not blank into the store, in UTF-8, joined by line feeds."""
    return store_text(store, Listing(sources=files.sources, shards=_load(store, files.files), notes=[]))


def count(store: Store, shard: Shard, sample: bool) -> ShardCounts:
    """Count the words of one shard."""
    return count_shard(store, _load(store, shard.files)[0], sample=sample)


def filter_counts(
    store: Store, files: FileList, counts: list[ShardCounts], options: CountOptions, hold_out: bool, sample: bool
) -> CorpusRef:
    """Merge the shards' counts, hold lines out, and drop the characters that are not to be learnt."""
    if all(one.empty for one in counts):
        raise no_text(files.sources)
    if (hold_out or sample) and not all(one.excerpt for one in counts):
        for file in _load(store, files.files):
            with shards.opened(file) as stream:
                if is_saved_counts(stream):
                    raise needs_running_text(file.location)
    return save_corpus(store, combine(store, counts, options, hold_out, sample))


def read_corpus(
    store: Store, files: FileList, options: CountOptions, *, hold_out: bool = False, sample: bool = False
) -> CorpusRef:
    """Download, count and filter, one after another, for a command that runs no flow."""
    counts = [count(store, shard, sample) for shard in download(store, files)]
    return filter_counts(store, files, counts, options, hold_out, sample)


def hold_out_lines(store: Store, text: Artifact) -> Artifact:
    """The lines of a downloaded text that `filter_counts` would hold out."""
    excerpt = Excerpt(sample=False)
    with store.local(text) as path, path.open("rb") as file:
        while block := file.read(streams.CHUNK) + file.readline():
            excerpt.add_text(block)
    return store.put("\n".join(excerpt.divide(hold_out=True, sample=False)[0]).encode())
