"""`tokenizer weights`: a model with new rows, calibrated if asked, without Prefect."""

from collections.abc import Iterable
from contextlib import ExitStack
from itertools import islice
from typing import Any

from tokengraft.model import passages
from tokengraft.model.checks import check_checkpoint
from tokengraft.model.lines import FULL, MOST_LINES, SHORT, choose_lines
from tokengraft.model.measuring import measure_models, overlaid, require_measurable, require_quality
from tokengraft.model.stages import held_out_lines
from tokengraft.model.weights.initialize import initialized
from tokengraft.report.models import Weights
from tokengraft.results.destination import Destination


def write_model(
    tokenizer: str,
    checkpoint: str | None = None,
    output: str | None = None,
    *,
    text: Iterable[str] | None = None,
    test: Iterable[str] = (),
    steps: int = 0,
    translations: Iterable[str] | None = None,
    measure: bool = True,
    max_loss: float | None = None,
) -> tuple[str, dict[str, Any]]:
    """Publish the tokenizer with the checkpoint's weights, calibrated on `text` if given.

    Returns the folder written, and its report.
    """
    destination = Destination(tokenizer, checkpoint, output)
    source, files = destination.source, destination.files
    check_checkpoint(source, calibrate=text is not None)
    if max_loss is not None:
        require_measurable(source, "--max-model-loss")
    size = SHORT if max_loss is None else FULL
    test = list(islice(test, MOST_LINES))
    lines = choose_lines("the test text", test, translations, size)
    with ExitStack() as stack:
        weights = stack.enter_context(initialized(source, files))
        if text is not None:
            from tokengraft.distill.calibration.calibrate import calibrated

            sampled = passages.sample(text)
            lines = lines if lines.target else held_out_lines(sampled, size)
            unmeasured = "\n".join(passages.without(sampled, lines.every_line())).split("\n")
            weights = stack.enter_context(calibrated(source, files, weights, unmeasured, test, steps=steps))
        quality = measure_models(source, [overlaid(files, weights.files)], lines, size.lines)[0] if measure else None
        require_quality(quality, max_loss)
        return destination.output, destination.publish(weights.files, Weights(**weights.summary), quality)
