"""A trimming's settings: one model for the CLI, the Python API and Prefect's form."""

from typing import Any, Self

from pydantic import ConfigDict, Field, field_validator, model_validator

from tokengraft.errors import TokengraftError
from tokengraft.settings import model
from tokengraft.settings.corpus import ReadOptions
from tokengraft.settings.forms import Form, in_users_terms
from tokengraft.settings.goal import ConfigValues, Learnable, Locations
from tokengraft.settings.languages import parse_languages


class TrimSettings(Form):
    """Make a model smaller by dropping the pieces that its user will not need."""

    model_config = ConfigDict(extra="forbid")

    original: str = Field(min_length=1, description="The base: a hub id, model folder, tokenizer file or s3:// URL.")
    output: str = Field(min_length=1, description="The folder to write.")
    keep_languages: list[Learnable] = Field(
        [], description="Scripts to keep whole, so that any text in them splits as before."
    )
    keep_text: Locations = Field(
        [], description="Text that must split as before: files, folders, globs, hub dataset ids or s3:// URLs."
    )
    vocab_size: int | None = Field(
        None,
        ge=1,
        description="The number of ids. Spare room goes to the pieces that unseen text is likeliest to need.",
    )
    weights: bool = Field(False, description="Also write the model's weights, with only the kept rows.")
    config_values: ConfigValues = Field([])
    test_text: Locations = Field([], description="Text to measure on. By default, held-out lines of the keep text.")
    measure_model: model.MeasureModel = True
    max_model_loss: model.MaxModelLoss = None
    translations: model.Translations = None
    reading: ReadOptions = Field(ReadOptions(), description="How to read the keep text and the test text.")
    store: str | None = Field(None, description="The cache: a folder or s3:// URL. By default TOKENGRAFT_STORE.")
    hf_token_block: str | None = Field(
        None,
        pattern=r"^[a-z0-9-]+$",
        description="The name of a Secret block that holds the hub token, not the token. By default, HF_TOKEN is used.",
    )

    @field_validator("keep_languages", mode="before")
    @classmethod
    def _parse(cls, value: Any) -> list[str]:
        try:
            return parse_languages([value] if isinstance(value, str) else map(str, value or ()))
        except TokengraftError as error:
            raise ValueError(str(error)) from error

    @model_validator(mode="after")
    def _settle(self) -> Self:
        if not self.keep_languages and not self.keep_text:
            raise ValueError("Nothing is named to keep. Give --keep-languages, such as Latin, or --keep-text.")
        model.check_measuring(self.measure_model, self.max_model_loss, self.translations, bool(self.test_text))
        if not self.weights and (self.max_model_loss is not None or self.translations):
            raise ValueError(in_users_terms("There is no model to measure. Add --weights."))
        return self
