"""The train stage."""

from tokengraft.corpus.count.prepare import CorpusRef, load_corpus
from tokengraft.learn.learning import learn
from tokengraft.learn.learnt import dump_learnt
from tokengraft.settings import Goal
from tokengraft.storage.store import Artifact, Store
from tokengraft.tasks.caching import stage
from tokengraft.tasks.text import stored_lines
from tokengraft.vocab.load import load_vocabulary


@stage("train")
def train(
    store: Store,
    files: dict[str, Artifact],
    corpus: CorpusRef,
    goal: Goal,
    keep: Artifact | None,
    terms: Artifact | None,
) -> Artifact:
    """Learn new pieces on top of the base's."""
    base = load_vocabulary(store.read_all(files))
    learnt = learn(base, load_corpus(store, corpus), goal, *(list(stored_lines(store, text)) for text in (keep, terms)))
    return store.put(dump_learnt(base, learnt))
