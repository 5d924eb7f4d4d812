"""The corpus stages, wired: download ─► count (per shard) ─► filter."""

from collections.abc import Sequence

from tokengraft.corpus.count.prepare import CorpusRef
from tokengraft.corpus.read.readers import no_text
from tokengraft.corpus.read.sources import listing
from tokengraft.corpus.read.tables import needs_running_text
from tokengraft.settings.corpus import CountOptions, ReadOptions
from tokengraft.storage.store import Artifact
from tokengraft.tasks.caching import patiently
from tokengraft.tasks.count import count_all
from tokengraft.tasks.download import gather_text, identify_files
from tokengraft.tasks.filter import filter_counts


def corpus_stages(
    sources: Sequence[str],
    reading: ReadOptions,
    counting: CountOptions,
    *,
    hold_out: bool,
    sample: bool,
    dask: str | None = None,
) -> CorpusRef:
    files = patiently(lambda: listing(sources, reading))
    shards = [part.of(files.shards) for part in identify_files(files)]
    counts = count_all(shards, sample, dask)
    if all(one.empty for one in counts):
        raise no_text(sources)
    for shard, one in zip(shards, counts, strict=True):
        if (hold_out or sample) and not one.excerpt:
            raise needs_running_text(shard.location)
    corpus = filter_counts(sorted(counts, key=str), counting, hold_out, sample)
    corpus.summary.notes += files.notes
    return corpus


def download_text(sources: Sequence[str], reading: ReadOptions) -> Artifact:
    """The lines that are not blank, in UTF-8, joined by line feeds."""
    return gather_text(patiently(lambda: listing(sources, reading)))
