"""The tasks of trimming. No key holds the base's name or location, so a copy of it elsewhere finds the same results."""

from typing import Any

from tokengraft.model.stages import CheckpointRef
from tokengraft.results.base import Base
from tokengraft.tasks.caching import cached, uncached
from tokengraft.trim import stages
from tokengraft.vocab.names import ID_MAP


def _by_files(base: Base, **_: Any) -> dict[str, Any]:
    return {"base": base.files}


def _slice_key(checkpoint: CheckpointRef, trimmed: stages.Trimmed, **_: Any) -> dict[str, Any]:
    return {"checkpoint": [checkpoint.location, checkpoint.fingerprint], "trimmed": trimmed.files[ID_MAP]}


survey = cached(stages.survey, "survey", "{base.name}", key=_by_files)
hold_out = cached(stages.hold_out_if_possible, "hold out")
count_pieces = cached(stages.count_pieces, "count", "{base.name}", version=2, key=_by_files)
trim_vocabulary = cached(stages.trim, "trim", "{base.name}", version=2, key=_by_files)
evaluate_trimmed = cached(stages.evaluate_trimmed, "evaluate", "{base.name}", version=3, key=_by_files)
weigh = uncached(stages.weigh, "weigh")
slice_weights = cached(stages.slice_weights, "slice", "{checkpoint.name}", version=2, key=_slice_key)
