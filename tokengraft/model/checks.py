"""Refusing, before any work, a model that cannot be distilled."""

from tokengraft.errors import TokengraftError
from tokengraft.model.kinds import KINDS, Kind, kind_of, missing_library
from tokengraft.model.weights.checkpoint import Checkpoint
from tokengraft.model.weights.tables import architecture


def distillable_kind(checkpoint: Checkpoint) -> Kind:
    name, kind = architecture(checkpoint.config), kind_of(checkpoint.config, checkpoint.folder.names)
    if not kind:
        raise TokengraftError(
            f"Distillation needs {KINDS}, and {name} is not one. Use --weights, and train it yourself."
        )
    if "quantization_config" in checkpoint.config:
        raise TokengraftError(f"This {name} is quantized. Distil the model that it was made from, and quantize that.")
    if library := missing_library(kind, training=True):
        raise TokengraftError(f"Distillation needs {library}. Install tokengraft with its [torch] extra.")
    return kind


def check_checkpoint(checkpoint: Checkpoint, *, calibrate: bool = False, distill: bool = False) -> None:
    """Refuse one that could not be given new rows, or trained as asked. No weights are downloaded."""
    if calibrate and kind_of(checkpoint.config, checkpoint.folder.names) != "causal":
        raise TokengraftError(
            f"--calibrate needs a causal language model, and {architecture(checkpoint.config)} is not one. "
            "Use --weights alone, or --distill for an encoder."
        )
    if calibrate and (library := missing_library("causal")):
        raise TokengraftError(f"--calibrate needs {library}. Install tokengraft with its [torch] extra.")
    if distill:
        distillable_kind(checkpoint)
    _ = checkpoint.tables
