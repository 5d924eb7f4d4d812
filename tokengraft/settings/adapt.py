"""A run's settings: one model for the CLI, the Python API and Prefect's form."""

from typing import Annotated, ClassVar

from pydantic import Field

from tokengraft.settings import model
from tokengraft.settings.corpus import CountOptions
from tokengraft.settings.forms import Form
from tokengraft.settings.goal import Goal
from tokengraft.settings.languages import AUTO
from tokengraft.settings.places import (
    Locations,
    OnePath,
    OptionalPath,
    OptionalSource,
    Pasted,
    TrainingData,
    in_deployment,
)


class _Places(Form):
    original: Locations = Field(
        min_length=1, description="Base tokenizers: hub ids, model folders, .model files or s3:// URLs."
    )
    training_data: TrainingData
    output: OnePath = Field(description="The folder to write. With several bases, each gets a subfolder.")


# Fields appear in the form in this order: _Places, Goal, then the rest.
class Settings(Goal, _Places):
    """Adapt base tokenizers to a corpus."""

    sections: ClassVar = {
        "pieces": [
            "target_languages", "grow", "min_piece_count", "phrases", "join_marks", "add_special_tokens",
            "config_values", "keep_text", "add_pieces", "add_tokens",
        ],
        "model": [
            "gguf", "weights", "checkpoint", "calibrate", "calibrate_steps", "distill", "distill_tokens", "rows_only",
            *model.MEASURING,
        ],
        "worker": [*Form.sections["worker"], "dask"],
    }  # fmt: skip

    evaluate: bool = Field(False, description="Measure before and after, on the test text or else on held-out lines.")
    test_text: Locations = Field([], description="Text to evaluate on. Giving it turns evaluation on.")
    keep_text: Locations = Field([], description="Text whose every line must keep exactly its ids.")
    add_pieces: OptionalPath = Field(None, description="A file of terms, one a line, that must each become one piece.")
    add_tokens: OptionalPath = Field(
        None, description="A file of any terms, one a line, to add as tokens of their own."
    )
    gguf: bool = Field(False, description="Also write a vocabulary-only GGUF for llama.cpp.")
    weights: bool = Field(False, description="Also write the model's weights, with new rows for the new pieces.")
    checkpoint: OptionalSource = Field(None, description="Take the weights from this trained checkpoint, not the base.")
    calibrate: bool = Field(False, description="Improve a causal model's new rows from the corpus. Needs torch.")
    calibrate_steps: int = Field(0, ge=0, description="After calibrating, train the new rows for this many steps.")
    distill: bool = Field(False, description="Train the model to use the new pieces, taught by its base. Needs torch.")
    distill_tokens: model.Tokens = None
    rows_only: model.RowsOnly = False
    measure_model: model.MeasureModel = True
    max_model_loss: model.MaxModelLoss = None
    translations: model.Translations = None
    counting: CountOptions = Field(CountOptions(), description="How to count and filter the corpus.")
    dask: Annotated[str | None, Pasted] = Field(None, description="The address of a Dask scheduler to count on.")

    def _settle(self) -> None:
        asked = "replacement_languages" in self.model_fields_set or self.has_room(bool(self.add_tokens))
        if in_deployment() and not asked:  # a schedule's form leaves out the presets of a run's
            self.replacement_languages = [AUTO]
        self.require_room(bool(self.add_tokens))
        if self.checkpoint and len(self.original) > 1:
            raise ValueError("A checkpoint belongs to one base. Give one --original with --checkpoint.")
        self.evaluate = self.evaluate or bool(self.test_text)
        self.distill = self.distill or self.distill_tokens is not None or self.rows_only
        self.calibrate = self.calibrate or self.calibrate_steps > 0
        if self.distill and self.calibrate:
            raise ValueError("--distill does all that --calibrate does. Give only one of them.")
        self.weights = self.weights or self.distill or self.calibrate or self.checkpoint is not None
        model.check_measuring(self.measure_model, self.max_model_loss, self.translations, bool(self.test_text))
        if not self.weights and (self.max_model_loss is not None or self.translations):
            raise ValueError("There is no model to measure. Add --distill or --weights.")
