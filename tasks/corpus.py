"""The corpus's tasks."""

from tokengraft.adapt import sources
from tokengraft.corpus import stages as corpus
from tokengraft.tasks.caching import cached, uncached

list_files = uncached(corpus.list_files, "list")
list_terms = uncached(corpus.list_terms, "list")
download = cached(corpus.download, "download", key=lambda files, **_: {"files": files.files})
split_text = cached(corpus.split_text, "split")
download_text = cached(corpus.download_text, "download", key=lambda files, **_: {"files": files.fingerprint})
count = cached(corpus.count, "count", "{shard.name}", key=lambda shard, **_: {"shard": shard.digest})
filter_counts = cached(
    corpus.filter_counts,
    "filter",
    # The listing only names files in error messages, and the order of shards changes nothing.
    key=lambda counts, weights, **_: {
        "files": None,
        "weights": None,
        "counts": sorted(map(str, zip(counts, weights, strict=True))),
    },
)
measure_sources = cached(
    sources.measure_sources, "measure sources", "{base.name}", version=2, key=lambda base, **_: {"base": base.tokenizer}
)
split_held_out = cached(sources.split_held_out, "split", key=lambda corpus, **_: {"corpus": corpus.held_out})
hold_out_lines = cached(corpus.hold_out_lines, "hold out")
