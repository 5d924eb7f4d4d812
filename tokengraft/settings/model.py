"""The settings of a distillation, and those of measuring a model, which every run that writes weights has."""

from typing import Annotated, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

from tokengraft.settings.corpus import ReadOptions
from tokengraft.settings.forms import Form, in_users_terms
from tokengraft.settings.goal import Locations

MeasureModel = Annotated[bool, Field(description="Compare the written model with its base. Needs torch.")]
MaxModelLoss = Annotated[
    float | None,
    Field(
        ge=0,
        allow_inf_nan=False,
        description="Write nothing if bits per byte rise, or an encoder's cosine falls, by more than this percentage.",
    ),
]
Translations = Annotated[str | None, Field(description="The English of the test text, line for line.")]
Tokens = Annotated[int | None, Field(ge=1, description="Tokens to distil on. By default, it follows the new rows.")]
RowsOnly = Annotated[bool, Field(description="Distil the new rows alone, and leave every other weight as it is.")]


def check_measuring(measure_model: bool, max_model_loss: float | None, translations: str | None, test: bool) -> None:
    if max_model_loss is not None and not measure_model:
        raise ValueError(in_users_terms("--max-model-loss needs the model to be measured. Leave --measure-model on."))
    if translations and not test:
        raise ValueError(in_users_terms("--translations go line for line with a text. Give that as --test-text."))


class Measuring(BaseModel):
    """For the commands that run no flow."""

    test_text: Locations = []
    translations: Translations = None
    measure_model: MeasureModel = True
    max_model_loss: MaxModelLoss = None

    @model_validator(mode="after")
    def _settle(self) -> Self:
        check_measuring(self.measure_model, self.max_model_loss, self.translations, bool(self.test_text))
        return self


class DistillSettings(Form):
    """Train a model to use its adapted tokenizer, with its base as the teacher."""

    model_config = ConfigDict(extra="forbid")

    folder: str = Field(min_length=1, description="The adapted tokenizer: a folder or s3:// URL.")
    training_data: Locations = Field(
        min_length=1, description="The corpus: files, folders, globs, hub dataset ids or s3:// URLs."
    )
    output: str | None = Field(None, description="The folder to write. By default, the adapted tokenizer's own.")
    checkpoint: str | None = Field(None, description="The teacher. By default, the folder's last one, or its base.")
    tokens: Tokens = None
    rows_only: RowsOnly = False
    keep_text: Locations = Field([], description="More text on which the model is to stay as it was.")
    test_text: Locations = Field([], description="Text to measure on. By default, held-out lines of the corpus.")
    translations: Translations = None
    measure_model: MeasureModel = True
    max_model_loss: MaxModelLoss = None
    reading: ReadOptions = Field(ReadOptions(), description="How to read the corpus, test and keep text.")
    store: str | None = Field(None, description="The cache: a folder or s3:// URL. By default TOKENGRAFT_STORE.")
    hf_token_block: str | None = Field(
        None,
        pattern=r"^[a-z0-9-]+$",
        description="The name of a Secret block that holds the hub token, not the token. By default, HF_TOKEN is used.",
    )

    @model_validator(mode="after")
    def _settle(self) -> Self:
        check_measuring(self.measure_model, self.max_model_loss, self.translations, bool(self.test_text))
        return self
