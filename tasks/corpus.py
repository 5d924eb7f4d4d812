"""The corpus stages, wired."""

from collections.abc import Sequence

from tokengraft.corpus.options import CountOptions, ReadOptions
from tokengraft.corpus.prepare import CorpusRef, prepare_corpus, save_corpus
from tokengraft.corpus.readers import read_lines
from tokengraft.corpus.sources import fingerprint
from tokengraft.store import Artifact, Store
from tokengraft.tasks.caching import stage


@stage("count", 0)
def _count(
    store: Store, sources: list[str], _: str, reading: ReadOptions, counting: CountOptions, hold_out: bool, sample: bool
) -> CorpusRef:
    return save_corpus(store, prepare_corpus(sources, reading, counting, hold_out=hold_out, sample=sample))


@stage("download", 0)
def _text(store: Store, sources: list[str], _: str, reading: ReadOptions) -> Artifact:
    return store.put("\n".join(read_lines(sources, reading)).encode())


def corpus_stages(
    sources: Sequence[str],
    reading: ReadOptions,
    counting: CountOptions,
    *,
    hold_out: bool,
    sample: bool,
    dask: str | None = None,
) -> CorpusRef:
    return _count(list(sources), fingerprint(sources, reading), reading, counting, hold_out, sample)


def download_text(sources: Sequence[str], reading: ReadOptions) -> Artifact:
    return _text(list(sources), fingerprint(sources, reading), reading)
