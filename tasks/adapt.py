"""One base's tasks. No key holds a base's name or location, so a copy of it elsewhere finds the same results."""

from typing import Any

from tokengraft.adapt import stages as adapt
from tokengraft.corpus.stages import CorpusRef, FileList
from tokengraft.model import stages as weights
from tokengraft.results.base import Base
from tokengraft.results.base import fetch as fetch_base
from tokengraft.settings import Goal
from tokengraft.tasks.caching import cached, uncached


def _classify_key(base: Base, goal: Goal, **_: Any) -> dict[str, Any]:
    budget: dict[str, Any] = {"grow": min(1, goal.grow), "vocab_size": None, "target_languages": []}
    return {"base": base.files, "goal": goal.model_copy(update=budget)}


def _without_tokens(goal: Goal) -> Goal:
    return goal.model_copy(update={"add_special_tokens": []})


def _train_key(base: Base, corpus: CorpusRef, goal: Goal, files: FileList | None, **_: Any) -> dict[str, Any]:
    """Without phrases, the files only give an estimate for a note."""
    read: dict[str, Any] = {"corpus": corpus.model_copy(update={"held_out": None, "by_source": {}}), "files": None}
    if goal.phrases and files:
        read = {"files": files.fingerprint}
    return read | {"base": base.tokenizer, "goal": _without_tokens(goal)}


def _evaluate_key(base: Base, corpus: CorpusRef | None, **_: Any) -> dict[str, Any]:
    return {"base": base.tokenizer, "corpus": corpus and corpus.held_out}


def _weights_key(checkpoint: weights.CheckpointRef, **_: Any) -> dict[str, Any]:
    return {"checkpoint": [checkpoint.location, checkpoint.fingerprint]}


fetch = uncached(fetch_base, "fetch", "{name}")
classify = cached(adapt.classify, "classify", "{base.name}", version=4, key=_classify_key)
train = cached(adapt.train, "train", "{base.name}", version=8, key=_train_key)
replace = cached(adapt.replace, "replace", "{base.name}", version=7, key=lambda base, **_: {"base": base.tokenizer})
export = cached(adapt.export, "export", "{base.name}", version=5, key=lambda base, **_: {"base": base.files})
evaluate = cached(adapt.evaluate, "evaluate", "{base.name}", version=5, key=_evaluate_key)
inspect_checkpoint = uncached(weights.inspect_checkpoint, "inspect", "{name}")
initialize = cached(weights.initialize, "weights", "{checkpoint.name}", version=5, key=_weights_key)
