"""The filter stage."""

from tokengraft.corpus.count.counting import ShardCounts
from tokengraft.corpus.count.prepare import CorpusRef, combine, save_corpus
from tokengraft.settings.corpus import CountOptions
from tokengraft.storage.store import Store
from tokengraft.tasks.caching import stage


@stage("filter")
def filter_counts(
    store: Store, shards: list[ShardCounts], options: CountOptions, hold_out: bool, sample: bool
) -> CorpusRef:
    """Merge the shards' counts, hold lines out, and drop the characters that are not to be learnt."""
    return save_corpus(store, combine(store, shards, options, hold_out, sample))
