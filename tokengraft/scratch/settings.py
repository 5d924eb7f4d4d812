"""A build's settings: one model for the CLI, the Python function and Prefect's form."""

from typing import Annotated, Any, Literal, Self

from pydantic import ConfigDict, Field, field_validator, model_validator

from tokengraft.settings import MAX_PIECES, Locations
from tokengraft.settings.corpus import ReadOptions
from tokengraft.settings.forms import Form


class BuildSettings(Form):
    """Train a tokenizer from scratch."""

    model_config = ConfigDict(extra="forbid")

    recipe: str = Field(
        min_length=1,
        description="bert, gpt2, xlnet, char-bpe or sentencepiece, or the path or s3:// URL of a TOML file.",
    )
    training_data: Locations = Field(
        min_length=1, description="The corpus: files, folders, globs, hub dataset ids or s3:// URLs."
    )
    output: str = Field(min_length=1, description="The folder to write.")
    vocab_size: int | None = Field(
        None, ge=1, le=MAX_PIECES, description="The number of ids, special tokens included. By default, the recipe's."
    )
    model_type: Literal["bpe", "unigram", "char", "word"] | None = Field(
        None, description="The algorithm of a SentencePiece recipe. By default, the recipe's."
    )
    user_defined_symbols: list[Annotated[str, Field(min_length=1)]] = Field(
        [], description="Strings that a SentencePiece recipe keeps as one piece each."
    )
    evaluate: bool = Field(False, description="Measure the result, on the test text or else on held-out lines.")
    test_text: Locations = Field([], description="Text to evaluate on. Giving it turns evaluation on.")
    reading: ReadOptions = Field(ReadOptions(), description="How to read the corpus and the test text.")
    store: str | None = Field(None, description="The cache: a folder or s3:// URL. By default TOKENGRAFT_STORE.")
    hf_token_block: str | None = Field(
        None,
        pattern=r"^[a-z0-9-]+$",
        description="The name of a Secret block that holds the hub token, not the token. By default, HF_TOKEN is used.",
    )

    @field_validator("model_type", mode="before")
    @classmethod
    def _lower(cls, value: Any) -> Any:
        return value.lower() if isinstance(value, str) else value

    @model_validator(mode="after")
    def _settle(self) -> Self:
        self.evaluate = self.evaluate or bool(self.test_text)
        return self
