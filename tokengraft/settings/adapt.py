"""A run's settings: one model for the CLI, the Python API and Prefect's form."""

from typing import Self

from pydantic import Field, model_validator

from tokengraft.errors import TokengraftError
from tokengraft.settings import model
from tokengraft.settings.corpus import CountOptions, ReadOptions
from tokengraft.settings.forms import Form, in_users_terms
from tokengraft.settings.goal import Goal, Locations


class _Places(Form):
    original: Locations = Field(
        min_length=1, description="Base tokenizers: hub ids, model folders, .model files or s3:// URLs."
    )
    training_data: Locations = Field(
        min_length=1, description="The corpus: files, folders, globs, hub dataset ids or s3:// URLs."
    )
    output: str = Field(min_length=1, description="The folder to write. With several bases, each gets a subfolder.")


# Fields appear in the form in this order: _Places, Goal, then the rest.
class Settings(Goal, _Places):
    """Adapt base tokenizers to a corpus."""

    evaluate: bool = Field(False, description="Measure before and after, on the test text or else on held-out lines.")
    test_text: Locations = Field([], description="Text to evaluate on. Giving it turns evaluation on.")
    keep_text: Locations = Field([], description="Text whose every line must keep exactly its ids.")
    add_pieces: str | None = Field(None, description="A file of terms, one a line, that must each become one piece.")
    add_tokens: str | None = Field(None, description="A file of any terms, one a line, to add as tokens of their own.")
    gguf: bool = Field(False, description="Also write a vocabulary-only GGUF for llama.cpp.")
    weights: bool = Field(False, description="Also write the model's weights, with new rows for the new pieces.")
    checkpoint: str | None = Field(None, description="Take the weights from this trained checkpoint, not the base.")
    calibrate: bool = Field(False, description="Improve a causal model's new rows from the corpus. Needs torch.")
    calibrate_steps: int = Field(0, ge=0, description="After calibrating, train the new rows for this many steps.")
    distill: bool = Field(False, description="Train the model to use the new pieces, taught by its base. Needs torch.")
    distill_tokens: model.Tokens = None
    rows_only: model.RowsOnly = False
    measure_model: model.MeasureModel = True
    max_model_loss: model.MaxModelLoss = None
    translations: model.Translations = None
    reading: ReadOptions = Field(ReadOptions(), description="How to read the corpus, test and keep text.")
    counting: CountOptions = Field(CountOptions(), description="How to count and filter the corpus.")
    store: str | None = Field(None, description="The cache: a folder or s3:// URL. By default TOKENGRAFT_STORE.")
    dask: str | None = Field(None, description="The address of a Dask scheduler to count on.")
    hf_token_block: str | None = Field(
        None,
        pattern=r"^[a-z0-9-]+$",
        description="The name of a Secret block that holds the hub token, not the token. By default, HF_TOKEN is used.",
    )

    @model_validator(mode="after")
    def _settle(self) -> Self:
        try:
            self.require_room(bool(self.add_tokens))
        except TokengraftError as error:
            raise ValueError(in_users_terms(str(error))) from error
        if self.checkpoint and len(self.original) > 1:
            raise ValueError(in_users_terms("A checkpoint belongs to one base. Give one --original with --checkpoint."))
        self.evaluate = self.evaluate or bool(self.test_text)
        self.distill = self.distill or self.distill_tokens is not None or self.rows_only
        self.calibrate = self.calibrate or self.calibrate_steps > 0
        if self.distill and self.calibrate:
            raise ValueError(in_users_terms("--distill does all that --calibrate does. Give only one of them."))
        self.weights = self.weights or self.distill or self.calibrate or self.checkpoint is not None
        model.check_measuring(self.measure_model, self.max_model_loss, self.translations, bool(self.test_text))
        if not self.weights and (self.max_model_loss is not None or self.translations):
            raise ValueError(in_users_terms("There is no model to measure. Add --distill or --weights."))
        return self
