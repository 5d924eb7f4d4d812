"""Embedding rows for an adapted tokenizer."""

from collections.abc import Mapping
from importlib.util import find_spec
from typing import Any

from tokengraft.errors import TokengraftError


def check_checkpoint(location: str, calibrate: bool) -> None:
    """Refuse, before any long work, a checkpoint that could not be given new rows. No weights are downloaded."""
    from tokengraft.weights.checkpoint import Checkpoint
    from tokengraft.weights.tables import architecture, is_causal

    if calibrate and not (find_spec("torch") and find_spec("transformers")):
        raise TokengraftError("--calibrate needs torch and transformers. Install tokengraft with its [torch] extra.")
    checkpoint = Checkpoint(location)
    if calibrate and not is_causal(checkpoint.config):
        raise TokengraftError(
            f"--calibrate needs a causal language model, and {architecture(checkpoint.config)} is not one. "
            "Use --weights alone."
        )
    _ = checkpoint.tables


def summary_lines(summary: Mapping[str, Any]) -> list[str]:
    lines = [
        f"New rows for {summary['replaced']:,} replaced and {summary['appended']:,} appended ids, in "
        f"{', '.join(summary['tensors'])} of {summary['architecture']}."
    ]
    if bits := summary.get("bits_per_byte"):
        lines.append(
            f"Bits per byte: {bits['before']:.3f} before calibration and {bits['after']:.3f} after; "
            f"the checkpoint with its own tokenizer has {bits['base']:.3f}."
        )
    return lines + summary["notes"]
