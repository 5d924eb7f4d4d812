"""The weights and calibrate stages."""

from contextlib import ExitStack
from importlib.metadata import version
from typing import Any

from pydantic import BaseModel

from tokengraft.errors import TokengraftError
from tokengraft.storage.store import Artifact, Store
from tokengraft.tasks.caching import patiently, stage
from tokengraft.tasks.text import stored_lines
from tokengraft.weights.checkpoint import Checkpoint
from tokengraft.weights.initialize import Weights, initialized


class WeightsRef(BaseModel):
    """`files` go over the tokenizer's, config.json among them."""

    files: dict[str, Artifact]
    summary: dict[str, Any]


@stage("weights")
def _initialize(store: Store, checkpoint: str, _fingerprint: str, tokenizer: dict[str, Artifact]) -> WeightsRef:
    """Give each replaced or appended id a new row, from the rows of its parts."""
    with initialized(Checkpoint(checkpoint), store.read_all(tokenizer)) as weights:
        return WeightsRef(files=store.put_all(weights.files), summary=weights.summary)


@stage("calibrate")
def _calibrate(
    store: Store,
    checkpoint: str,
    _versions: list[str],
    tokenizer: dict[str, Artifact],
    start: WeightsRef,
    text: Artifact,
    test: Artifact | None,
    steps: int,
) -> WeightsRef:
    """Fit the new rows to the corpus."""
    from tokengraft.weights.calibrate import calibrated

    with ExitStack() as stack:
        paths = {name: stack.enter_context(store.local(artifact)) for name, artifact in start.files.items()}
        given = Checkpoint(checkpoint), store.read_all(tokenizer), Weights(paths, start.summary)
        lines = stored_lines(store, text), stored_lines(store, test)
        weights = stack.enter_context(calibrated(*given, *lines, steps=steps))
        edited = {name: path for name, path in weights.files.items() if path != paths[name]}
        return WeightsRef(files=start.files | store.put_all(edited), summary=weights.summary)


def add_weights(
    checkpoint: str,
    tokenizer: dict[str, Artifact],
    *,
    calibration: Artifact | None,
    test: Artifact | None,
    calibrate: bool,
    steps: int,
) -> WeightsRef:
    """`calibration` and `test` are lines of text. Without `test`, some of the calibration lines are held out."""
    fingerprint = patiently(lambda: Checkpoint(checkpoint).fingerprint())
    weights = _initialize(checkpoint, fingerprint, tokenizer)
    if not calibrate:
        return weights
    if calibration is None:
        raise TokengraftError("--calibrate needs running text, which saved counts do not hold. Give the corpus itself.")
    versions = [fingerprint, version("torch"), version("transformers")]
    return _calibrate(checkpoint, versions, tokenizer, weights, calibration, test, steps)
