"""A corpus as the learner takes it: counted and filtered."""

import json
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain

import pyarrow as pa
from pydantic import BaseModel

from tokengraft.corpus.batch import Batch, as_mask, as_numpy, fold
from tokengraft.corpus.count.counting import WORDS, Counting, ShardCounts, stored_counts
from tokengraft.corpus.count.excerpt import Excerpt
from tokengraft.corpus.count.filtering import Dropped, Summary, filter_words
from tokengraft.corpus.countfile import as_rows, marked, store_counts
from tokengraft.corpus.read.readers import no_text
from tokengraft.corpus.read.sources import listing
from tokengraft.corpus.read.tables import needs_running_text
from tokengraft.settings.corpus import CountOptions, ReadOptions
from tokengraft.storage.store import Artifact, Store

__all__ = ["Corpus", "CorpusRef", "Dropped", "Summary", "combine", "load_corpus", "prepare_corpus", "save_corpus"]


@dataclass
class Corpus:
    """All of it depends on the text alone, and not on its form, order or sharding."""

    words: pa.Table  # word, count, starts; sorted. `starts` is false for a part that follows a cut.
    characters: dict[str, int]  # those that may be learnt
    held_out: list[str]
    sample: list[str]
    summary: Summary


class CorpusRef(BaseModel):
    words: Artifact
    characters: Artifact
    held_out: Artifact | None
    sample: Artifact | None
    summary: Summary


def _negated(lines: dict[str, int]) -> Iterator[Batch]:
    by_count = defaultdict(list)
    for line, count in lines.items():
        by_count[count].append(line)
    for count, group in by_count.items():
        batch = WORDS._count("\n".join(group).encode())
        yield Batch(batch.words, batch.counts * -count)


def _finish(
    counts: Callable[[], Iterable[Batch]], excerpt: Excerpt, options: CountOptions, hold_out: bool, sample: bool
) -> Corpus:
    held_out, sampled = excerpt.divide(hold_out=hold_out, sample=sample)
    taken_back = [fold(list(_negated(held_out)))]
    words, characters, summary = filter_words(lambda: chain(counts(), taken_back), options)
    return Corpus(pa.Table.from_batches([as_rows(words)]), characters, list(held_out), sampled, summary)


def prepare_corpus(
    sources: Sequence[str],
    reading: ReadOptions,
    counting: CountOptions,
    *,
    hold_out: bool = False,
    sample: bool = False,
) -> Corpus:
    """Count and filter in this process, with no cache."""
    files = listing(sources, reading)
    excerpt = Excerpt(sample=sample)
    counted = Counting(excerpt if hold_out or sample else None)
    counted.count(files.shards)
    if counted.without_text and (hold_out or sample):
        raise needs_running_text(counted.without_text[0])
    if not any(counted.words.unsorted()):
        raise no_text(sources)
    corpus = _finish(counted.words.unsorted, excerpt, counting, hold_out, sample)
    corpus.summary.notes += files.notes
    return corpus


def combine(store: Store, shards: Sequence[ShardCounts], options: CountOptions, hold_out: bool, sample: bool) -> Corpus:
    """The same corpus as `prepare_corpus` gives, from shards that were counted apart."""
    excerpt = Excerpt(sample=sample)
    for shard in shards:
        if shard.excerpt and (hold_out or sample):
            excerpt.add_counted(json.loads(store.read(shard.excerpt)).items())
    return _finish(lambda: stored_counts(store, shards), excerpt, options, hold_out, sample)


def save_corpus(store: Store, corpus: Corpus) -> CorpusRef:
    batches = (
        marked(Batch(rows["word"], as_numpy(rows["count"])), as_mask(rows["starts"]))
        for rows in corpus.words.to_batches()
    )
    held_out, sample = (store.put("\n".join(x).encode()) if x else None for x in (corpus.held_out, corpus.sample))
    return CorpusRef(
        words=store_counts(store, batches),
        characters=store.put(json.dumps(corpus.characters).encode()),
        held_out=held_out,
        sample=sample,
        summary=corpus.summary,
    )


def load_corpus(store: Store, ref: CorpusRef) -> Corpus:
    held_out, sample = (store.read(x).decode().split("\n") if x else [] for x in (ref.held_out, ref.sample))
    words = pa.ipc.open_file(store.read(ref.words)).read_all().replace_schema_metadata().combine_chunks()
    return Corpus(words, json.loads(store.read(ref.characters)), held_out, sample, ref.summary)
