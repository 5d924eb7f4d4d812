"""A trimming's settings: one model for the CLI, the Python API and Prefect's form."""

from typing import Any, Self

from pydantic import ConfigDict, Field, field_validator, model_validator

from tokengraft.errors import TokengraftError
from tokengraft.settings.corpus import ReadOptions
from tokengraft.settings.forms import Form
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
        return self
