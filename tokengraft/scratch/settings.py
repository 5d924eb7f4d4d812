"""A build's settings: one model for the CLI, the Python function and Prefect's form."""

from typing import Annotated, Any, Literal

from pydantic import Field, field_validator

from tokengraft.settings.forms import MAX_PIECES, Form, Locations, OnePath, TrainingData


class BuildSettings(Form):
    """Train a tokenizer from scratch, by a recipe."""

    recipe: OnePath = Field(
        description="bert, gpt2, xlnet, char-bpe or sentencepiece, or the path or s3:// URL of a TOML file.",
    )
    training_data: TrainingData
    output: OnePath = Field(description="The folder to write.")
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

    @field_validator("model_type", mode="before")
    @classmethod
    def _lower(cls, value: Any) -> Any:
        return value.lower() if isinstance(value, str) else value

    def _settle(self) -> None:
        self.evaluate = self.evaluate or bool(self.test_text)
