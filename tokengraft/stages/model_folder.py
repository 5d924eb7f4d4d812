"""From a tokenizer's folder and a checkpoint to a model's folder, without Prefect."""

from collections.abc import Iterable
from contextlib import ExitStack
from typing import Any

from tokengraft.errors import TokengraftError
from tokengraft.output.ownership import check_output, read_report
from tokengraft.output.publish import publish_folder
from tokengraft.report.models import Report, Weights
from tokengraft.report.page import render
from tokengraft.report.summary import PAGE
from tokengraft.stages.weights import ROWS_NOTE
from tokengraft.storage.locations import absolute
from tokengraft.vocab.source import fetch_tokenizer, folder_of
from tokengraft.weights import check_checkpoint
from tokengraft.weights.checkpoint import INDEX, Checkpoint
from tokengraft.weights.initialize import initialized


def _with_weights(report: Report, weights: Weights) -> Report:
    outdated = [
        ROWS_NOTE.format(report.pieces.new + len(report.added_tokens)),
        *(report.weights.notes if report.weights else []),
    ]
    notes = [note for note in report.notes if note not in outdated]
    # A copy of a retraining's version is an ordinary result, which may be written again.
    return Report.model_validate(report.model_dump(exclude={"version"}) | {"weights": weights, "notes": notes})


def write_model(
    tokenizer: str,
    checkpoint: str | None = None,
    output: str | None = None,
    *,
    text: Iterable[str] | None = None,
    test: Iterable[str] = (),
    steps: int = 0,
) -> tuple[str, dict[str, Any]]:
    """Publish the tokenizer with the checkpoint's weights, calibrated on `text` if given.

    For a result of ours the defaults are its own folder, and the checkpoint of its last weights or else its base.
    Returns the folder written, and its report.
    """
    files = fetch_tokenizer(tokenizer)
    folder, pointed = folder_of(tokenizer)
    report = (None if folder.on_hub or pointed else read_report(folder.location)) or {}
    if report.get("incomplete"):
        raise TokengraftError(f"{tokenizer} was left incomplete. Run the command that wrote it again.")
    if report.get("kind") == "trim":
        raise TokengraftError(f"{tokenizer} was trimmed, so its rows are sliced. Run `tokenizer trim` with --weights.")
    # Falling back to the base would throw away the training of a checkpoint that was given earlier.
    checkpoint = checkpoint or (report.get("weights") or {}).get("checkpoint") or report.get("base")
    if not checkpoint or not (output or report):
        raise TokengraftError(
            f"{tokenizer} is no result of an adaptation. Name the model with --checkpoint and a folder with --output."
        )
    output = absolute(output or folder.location)
    check_output(output, [checkpoint])
    check_checkpoint(checkpoint, calibrate=text is not None)
    # Earlier weights may be in other shards than the new ones, and must not stay beside them.
    ours = [name for name in report.get("files", {}) if name in folder.sizes and name not in files]
    files |= {name: folder.read(name) for name in ours if not name.endswith((".safetensors", INDEX))}

    source = Checkpoint(checkpoint)
    with ExitStack() as stack:
        weights = stack.enter_context(initialized(source, files))
        if text is not None:
            from tokengraft.weights.calibrate import calibrated

            weights = stack.enter_context(calibrated(source, files, weights, text, test, steps=steps))
        earlier = Report.model_validate(report or {"kind": "weights", "base": source.location})
        updated = _with_weights(earlier, Weights(**weights.summary))
        if PAGE in files:
            files[PAGE] = render(updated, files)
        return output, publish_folder(output, {**files, **weights.files}, updated.model_dump(mode="json"), [checkpoint])
