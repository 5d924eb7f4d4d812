"""The evaluate stage, the only one that depends on the test text."""

from typing import Any

from tokengraft.learn.learnt import read_learnt
from tokengraft.measure.evaluation import evaluate_graft
from tokengraft.measure.metrics import Metrics, measure
from tokengraft.storage.store import Artifact, Store
from tokengraft.tasks.caching import stage
from tokengraft.tasks.text import stored_lines
from tokengraft.vocab.load import load_vocabulary


@stage("evaluate")
def evaluate(
    store: Store,
    base_files: dict[str, Artifact],
    files: dict[str, Artifact],
    trained: Artifact,
    grow: int,
    test: Artifact | None,
    keep: Artifact | None,
) -> dict[str, Any]:
    """Measure the test text before and after, and what other languages pay."""
    base = load_vocabulary(store.read_all(base_files))
    adapted = load_vocabulary({base.file_name: store.read(files[base.file_name])})
    learnt = read_learnt(load_vocabulary({base.file_name: store.read(trained)}))
    assert learnt, "the train stage always records its findings"
    return evaluate_graft(
        base, adapted, learnt, grow=grow, test=stored_lines(store, test), keep=stored_lines(store, keep)
    )


@stage("evaluate")
def evaluate_files(store: Store, files: dict[str, Artifact], text: Artifact) -> Metrics:
    """Measure one tokenizer on one text."""
    return measure(store.read_all(files), stored_lines(store, text))
