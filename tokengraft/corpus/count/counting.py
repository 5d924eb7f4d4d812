"""Counting one shard, and what is kept of that in the store."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import pyarrow.compute as pc
from pydantic import BaseModel

from tokengraft.corpus.batch import Batch, as_mask
from tokengraft.corpus.count.excerpt import Excerpt
from tokengraft.corpus.count.pretokenizer import PreTokenizer
from tokengraft.corpus.count.tally import Tally
from tokengraft.corpus.countfile import FOLLOWS_CUT, is_saved_counts, marked, read_counts, store_counts
from tokengraft.corpus.read.readers import read_blocks
from tokengraft.corpus.read.shards import Shard, opened
from tokengraft.corpus.threads import for_each
from tokengraft.progress import Advance, working
from tokengraft.storage.store import Artifact, Store

WORDS = PreTokenizer()


class ShardCounts(BaseModel):
    words: Artifact
    empty: bool
    excerpt: Artifact | None  # None for saved counts, which have no lines


def as_words(saved: Batch) -> Batch:
    """Counts made with a pattern may have spaces in their words."""
    follows = as_mask(pc.ends_with(saved.words, FOLLOWS_CUT))
    parts = saved[follows].split_at_whitespace()
    return Batch.joined([saved[~follows].split_at_whitespace(), marked(parts, parts.counts < 0)])


@dataclass
class Counting:
    """Gathers shards' words, and an excerpt of their lines if one is given."""

    excerpt: Excerpt | None = None
    pretokenizer: PreTokenizer = WORDS
    workers: int | None = None

    def __post_init__(self) -> None:
        self.words = Tally()
        self.without_text: list[str] = []

    def _add(self, block: bytes) -> None:
        self.words.add(self.pretokenizer._count(block))
        if self.excerpt:
            self.excerpt.add_text(block)

    def _blocks(self, shards: Sequence[Shard], advance: Advance) -> Iterator[bytes]:
        for shard in shards:
            with opened(shard) as file:
                if is_saved_counts(file):
                    self.without_text.append(shard.location)
                    for batch in read_counts(file, shard.location):
                        self.words.add(batch if self.pretokenizer._pattern else as_words(batch))
                        advance(0)
                else:
                    yield from read_blocks(file, shard, advance)

    def count(self, shards: Sequence[Shard]) -> None:
        total = sum(shard.length for shard in shards)
        with working(f"Counting {shards[0].name if len(shards) == 1 else 'words'}", total) as advance:
            for_each(self._add, self._blocks(shards, advance), self.workers)


def count_shard(store: Store, shard: Shard, *, sample: bool) -> ShardCounts:
    """The lines that may be held out are always kept, so that turning evaluation on counts nothing again."""
    counting = Counting(excerpt := Excerpt(sample=sample))
    counting.count([shard])
    lines = None if counting.without_text else store.put(json.dumps(excerpt.counted(), ensure_ascii=False).encode())
    return ShardCounts(words=store_counts(store, counting.words), empty=not any(counting.words), excerpt=lines)


def stored_counts(store: Store, shards: Sequence[ShardCounts]) -> Iterator[Batch]:
    for shard in shards:
        with store.local(shard.words) as path, path.open("rb") as file:
            yield from read_counts(file, str(path))
