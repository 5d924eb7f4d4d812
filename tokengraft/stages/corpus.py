"""The corpus stages: list ─► download ─► count (for each shard) ─► filter.

What they take and return is small. Anything that grows with the corpus is an artifact in the store.
"""

import json
from collections import defaultdict
from collections.abc import Iterator, Sequence

from pydantic import BaseModel

from tokengraft.corpus.batch import Batch
from tokengraft.corpus.count.counting import WORDS, Counting, add_each, spacing_tallies
from tokengraft.corpus.count.excerpt import Excerpt
from tokengraft.corpus.count.filtering import filter_words
from tokengraft.corpus.count.prepare import CorpusRef, load_corpus
from tokengraft.corpus.countfile import is_saved_counts, read_counts, store_counts
from tokengraft.corpus.read import streams
from tokengraft.corpus.read.files import load_files, read_each, save_files
from tokengraft.corpus.read.readers import filled_blocks, no_text
from tokengraft.corpus.read.shards import Shard, make_shards
from tokengraft.corpus.read.sources import Listing, listing, term_listing
from tokengraft.corpus.read.tables import needs_running_text
from tokengraft.progress import working
from tokengraft.settings.corpus import CountOptions, ReadOptions
from tokengraft.storage.locations import scratch_file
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
    "list_terms",
    "load_corpus",
    "read_corpus",
]


class FileList(BaseModel):
    sources: list[str]
    notes: list[str]
    fingerprint: str  # changes when any file does, or a dataset's revision
    files: Artifact


class ShardCounts(BaseModel):
    words: Artifact
    empty: bool
    excerpt: Artifact | None  # None for saved counts, which have no lines


def _stored(store: Store, sources: Sequence[str], found: Listing) -> FileList:
    files = save_files(store, found.files)
    return FileList(sources=list(sources), notes=found.notes, fingerprint=found.fingerprint, files=files)


def list_files(store: Store, sources: Sequence[str], reading: ReadOptions, outputs: Sequence[str] = ()) -> FileList:
    """Find the files that the sources name. No text is read."""
    return _stored(store, sources, listing(sources, reading, outputs))


def list_terms(store: Store, source: str, reading: ReadOptions) -> FileList:
    """Find the list of terms. `reading` is the corpus's."""
    return _stored(store, [source], term_listing(source, reading))


def download(store: Store, files: FileList) -> list[Shard]:
    """Divide the files into shards, named by content. Nothing is copied: `count` streams text from where it lies."""
    return make_shards(store, load_files(store, files.files))


def download_text(store: Store, files: FileList) -> Artifact:
    """Copy the lines that are not blank into the store, in UTF-8, joined by line feeds."""
    found = load_files(store, files.files)
    with scratch_file() as path, working("Reading text", sum(file.size for file in found)) as advance:
        with path.open("wb") as text:
            text.writelines(filled_blocks(found, files.sources, advance))
            text.truncate(text.tell() - 1)
        return store.put(path)


def count(store: Store, shard: Shard, sample: bool) -> ShardCounts:
    """Count the words of one shard."""
    # The lines that may be held out are always kept, so that turning evaluation on counts nothing again.
    counting = Counting(excerpt := Excerpt(sample=sample))
    counting.count(load_files(store, shard.files))
    lines = None if counting.has_saved_counts else store.put(json.dumps(excerpt.counted(), ensure_ascii=False).encode())
    words = store_counts(store, counting.words, counting.spacing)
    return ShardCounts(words=words, empty=not any(counting.words), excerpt=lines)


def _negated(lines: dict[str, int]) -> Iterator[list[Batch]]:
    by_count = defaultdict(list)
    for line, times in lines.items():
        by_count[times].append(line)
    for times, group in by_count.items():
        counted = WORDS._count("\n".join(group).encode(), spacing=True)
        yield [Batch(batch.words, batch.counts * -times) for batch in counted]


def _excerpt(store: Store, files: FileList, counts: list[ShardCounts], sample: bool) -> Excerpt:
    excerpt = Excerpt(sample=sample)
    for one in counts:
        if not one.excerpt:
            saved = read_each(load_files(store, files.files), lambda file, stream: [file] * is_saved_counts(stream))
            raise needs_running_text(next(saved).location)
        excerpt.add_counted(json.loads(store.read(one.excerpt)).items())
    return excerpt


def filter_counts(
    store: Store, files: FileList, counts: list[ShardCounts], options: CountOptions, hold_out: bool, sample: bool
) -> CorpusRef:
    """Merge the shards' counts, hold lines out, and drop the characters that are not to be learnt."""
    if all(one.empty for one in counts):
        raise no_text(files.sources)
    excerpt = _excerpt(store, files, counts if hold_out or sample else [], sample)
    held_out, sampled = excerpt.divide(hold_out=hold_out, sample=sample)
    taken_back, spacing = list(_negated(held_out)), spacing_tallies()

    def stored() -> Iterator[list[Batch]]:
        for one in counts:
            with store.local(one.words) as path, path.open("rb") as file:
                yield from read_counts(file, str(path))
        yield from taken_back

    def noting_spacing() -> Iterator[Batch]:
        for batch, *more in stored():
            add_each(spacing, more)
            yield batch

    words, characters, summary = filter_words(noting_spacing(), (batch for batch, *_ in stored()), options)
    return CorpusRef(
        words=store_counts(store, [words], spacing),
        characters=store.put(json.dumps(characters).encode()),
        held_out=store.put("\n".join(held_out).encode()) if held_out else None,
        sample=store.put("\n".join(sampled).encode()) if sampled else None,
        summary=summary,
    )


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
