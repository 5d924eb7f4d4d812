"""A run's settings: one model for the CLI, the Python API and Prefect's form."""

from typing import Annotated, Any, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationInfo, field_validator, model_validator

from tokengraft.corpus.options import CountOptions, ReadOptions
from tokengraft.errors import TokengraftError
from tokengraft.vocab.names import AUTO, NAMES, PLACEHOLDERS, parse_languages, scripts_named

MAX_PIECES = 500_000


def _as_list(value: Any) -> Any:
    return [] if value is None else [value] if isinstance(value, str) else value


Locations = Annotated[list[Annotated[str, Field(min_length=1)]], BeforeValidator(_as_list)]
Replaceable = Annotated[str, Field(json_schema_extra={"enum": [AUTO, PLACEHOLDERS, *NAMES]})]
Learnable = Annotated[str, Field(json_schema_extra={"enum": [*NAMES]})]


class Goal(BaseModel):
    """What to learn, and where to put it."""

    model_config = ConfigDict(extra="forbid")

    replacement_languages: list[Replaceable] = Field(
        [],
        description="Scripts whose ids are freed. auto frees those that the corpus and the keep text do not use, "
        "and placeholders frees pieces such as <unused7>.",
    )
    target_languages: list[Learnable] = Field([], description="Scripts to learn. By default, the corpus's main ones.")
    vocab_size: int | None = Field(
        None, ge=1, le=MAX_PIECES, description="The most pieces to learn. By default every freed id is filled."
    )
    grow: int = Field(0, ge=0, le=MAX_PIECES, description="Ids to append once the freed ones are full.")
    phrases: bool = Field(False, description="Also learn pieces that span words or carry their punctuation.")

    @field_validator("replacement_languages", "target_languages", mode="before")
    @classmethod
    def _parse(cls, value: Any, info: ValidationInfo) -> list[str]:
        also = (AUTO, PLACEHOLDERS) if info.field_name == "replacement_languages" else ()
        try:
            return parse_languages(map(str, _as_list(value)), also)
        except TokengraftError as error:
            raise ValueError(str(error)) from error

    def goal(self) -> "Goal":
        """These fields alone, in one spelling, so that the same goal has the same cache key."""
        return Goal(
            replacement_languages=scripts_named(self.replacement_languages),
            target_languages=scripts_named(self.target_languages),
            vocab_size=self.vocab_size,
            grow=self.grow,
            phrases=self.phrases,
        )

    def require_room(self) -> None:
        if not self.replacement_languages and not self.grow:
            raise TokengraftError(
                "The new pieces have nowhere to go. Name scripts to free with --replacement-languages, or use --grow."
            )


class _Places(BaseModel):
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
    gguf: bool = Field(False, description="Also write a vocabulary-only GGUF for llama.cpp.")
    weights: bool = Field(False, description="Also write the model's weights, with new rows for the new pieces.")
    checkpoint: str | None = Field(None, description="Take the weights from this trained checkpoint, not the base.")
    calibrate: bool = Field(False, description="Improve a causal model's new rows from the corpus. Needs torch.")
    calibrate_steps: int = Field(0, ge=0, description="After calibrating, train the new rows for this many steps.")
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
            self.require_room()
        except TokengraftError as error:
            raise ValueError(str(error)) from error
        if self.checkpoint and len(self.original) > 1:
            raise ValueError("A checkpoint belongs to one base. Give one --original with --checkpoint.")
        self.evaluate = self.evaluate or bool(self.test_text)
        self.calibrate = self.calibrate or self.calibrate_steps > 0
        self.weights = self.weights or self.calibrate or self.checkpoint is not None
        return self
