"""A counted and filtered corpus for a test, with no flow."""

import tempfile

from tokengraft.corpus.stages import list_files, load_corpus, read_corpus
from tokengraft.settings.corpus import CountOptions, ReadOptions
from tokengraft.storage.store import Store


def prepare_corpus(sources, reading=None, counting=None, **wanted):
    with tempfile.TemporaryDirectory() as folder:
        store = Store(folder)
        files = list_files(store, sources, reading or ReadOptions())
        return load_corpus(store, read_corpus(store, files, counting or CountOptions(), **wanted))
