"""A trimming's settings: one model for the CLI, the Python API and Prefect's form."""

from typing import Any, ClassVar

from pydantic import Field, field_validator

from tokengraft.errors import TokengraftError
from tokengraft.settings import forms
from tokengraft.settings.forms import ConfigValues, Form, Locations, OnePath, OneSource
from tokengraft.settings.languages import Learnable, parse_languages


class TrimSettings(Form):
    """Make a model smaller by dropping the pieces that its user will not need."""

    sections: ClassVar = {"model": ["config_values", *forms.MEASURING]} | Form.sections

    original: OneSource = Field(description="The base: a hub id, model folder, tokenizer file or s3:// URL.")
    output: OnePath = Field(description="The folder to write.")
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
    measure_model: forms.MeasureModel = True
    max_model_loss: forms.MaxModelLoss = None
    translations: forms.Translations = None

    @field_validator("keep_languages", mode="before")
    @classmethod
    def _parse(cls, value: Any) -> list[str]:
        try:
            return parse_languages([value] if isinstance(value, str) else map(str, value or ()))
        except TokengraftError as error:
            raise ValueError(str(error)) from error

    def _settle(self) -> None:
        if not self.keep_languages and not self.keep_text:
            raise ValueError("Nothing is named to keep. Give --keep-languages, such as Latin, or --keep-text.")
        forms.check_measuring(self.measure_model, self.max_model_loss, self.translations, bool(self.test_text))
        if not self.weights and (self.max_model_loss is not None or self.translations):
            raise ValueError("There is no model to measure. Add --weights.")
