"""The train stage."""

from tokengraft.corpus.prepare import CorpusRef, load_corpus
from tokengraft.learn.learning import learn
from tokengraft.learn.lesson import dump_lesson
from tokengraft.settings import Goal
from tokengraft.store import Artifact, Store
from tokengraft.tasks.caching import stage
from tokengraft.vocab.load import load_vocabulary


def lines_of(store: Store, text: Artifact | None) -> list[str]:
    return store.read(text).decode().split("\n") if text else []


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
    lesson = learn(base, load_corpus(store, corpus), goal, lines_of(store, keep), lines_of(store, terms))
    return store.put(dump_lesson(base, lesson))
