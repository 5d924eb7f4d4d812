"""`--calibrate`: a short distillation of the new rows alone, measured before and after."""

import dataclasses
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from tokengraft.distill.course import Text
from tokengraft.distill.distilling import distilled
from tokengraft.distill.recipe import RECIPES
from tokengraft.distill.student import Student
from tokengraft.model.lines import SHORT, Lines
from tokengraft.model.measuring import measure_models, overlaid
from tokengraft.weights.checkpoint import Checkpoint
from tokengraft.weights.initialize import UNTRAINED, Weights

TOKENS, STEP_TOKENS = 16_000, 160


@contextmanager
def calibrated(
    checkpoint: Checkpoint,
    tokenizer: Mapping[str, bytes],
    start: Weights,
    passages: Sequence[str],
    lines: Lines,
    steps: int,
) -> Iterator[Weights]:
    """`start`, which `initialized` made from this checkpoint and tokenizer, with its new rows trained."""
    if not start.summary["replaced"] + start.summary["appended"]:
        yield start
        return
    with ExitStack() as stack:
        stages, scratch = (
            {"before": start.files},
            stack.enter_context(tempfile.TemporaryDirectory(prefix="tokengraft-")),
        )

        def before_the_steps(student: Student, tokens: int) -> None:
            if steps and tokens >= TOKENS and "calibrated" not in stages:
                stages["calibrated"] = start.files | student.write(Path(scratch))

        options: dict[str, Any] = {
            "tokens": TOKENS + STEP_TOKENS * steps,
            "rows_only": True,
            # Frozen layers need no text to hold them, and the rows need little to keep out of English.
            "recipe": dataclasses.replace(RECIPES["causal"], kept=0.05, fewest_tokens=0),
            "after_step": before_the_steps,
        }
        weights = stack.enter_context(distilled(checkpoint, tokenizer, start, Text(passages), **options))
        stages["after"], summary = weights.files, weights.summary
        summary |= {
            "steps": steps,
            "device": summary.pop("distillation").device,
            "notes": [*summary["notes"], UNTRAINED],
        }
        folders = [overlaid(tokenizer, files) for files in stages.values()]
        few = Lines(target=lines.target[: SHORT.lines])
        *_, last = measured = measure_models(checkpoint, folders, few, SHORT.lines, asked=True)
        if "plain" in last.scores:
            bits = {name: quality.scores["plain"].result for name, quality in zip(stages, measured, strict=True)}
            summary["bits_per_byte"] = {"base": last.scores["plain"].base} | bits
            summary["test_bytes"] = sum(len(line.encode()) for line in few.target)
            summary["generated"] = [sample.model_dump() for sample in last.generated]
            summary["notes"] = [*last.notes, *summary["notes"]]
        yield weights
