"""One base's tasks. No key holds a base's name or location, so a copy of it elsewhere finds the same results."""

from tokengraft.stages import adapt, weights
from tokengraft.tasks.caching import cached, uncached

fetch = uncached(adapt.fetch, "fetch", "{name}")
classify = cached(
    adapt.classify,
    "classify",
    "{base.name}",
    key=lambda base, goal, **_: {
        "base": base.files,
        "goal": goal.model_copy(update={"grow": min(1, goal.grow), "vocab_size": None, "target_languages": []}),
    },
)
train = cached(
    adapt.train,
    "train",
    "{base.name}",
    key=lambda base, corpus, goal, **_: {
        "base": base.tokenizer,
        "corpus": corpus.model_copy(update={"held_out": None, "sample": corpus.sample if goal.phrases else None}),
    },
)
replace = cached(adapt.replace, "replace", "{base.name}", key=lambda base, **_: {"base": base.tokenizer})
export = cached(
    adapt.export,
    "export",
    "{base.name}",
    key=lambda base, replaced, **_: {"base": base.files, "replaced": replaced.files},
)
evaluate = cached(
    adapt.evaluate,
    "evaluate",
    "{base.name}",
    key=lambda base, exported, corpus, **_: {
        "base": base.tokenizer,
        "exported": exported.files,
        "corpus": corpus and corpus.held_out,
    },
)

inspect_checkpoint = uncached(weights.inspect_checkpoint, "inspect", "{name}")
initialize = cached(
    weights.initialize,
    "weights",
    "{checkpoint.name}",
    key=lambda checkpoint, exported, **_: {
        "checkpoint": [checkpoint.location, checkpoint.fingerprint],
        "exported": exported.files,
    },
)
calibrate = cached(
    weights.calibrate,
    "calibrate",
    "{checkpoint.name}",
    key=lambda checkpoint, exported, corpus, **_: {
        "checkpoint": [checkpoint.location, checkpoint.fingerprint, checkpoint.libraries],
        "exported": exported.files,
        "corpus": [corpus.sample, corpus.held_out],
    },
)
