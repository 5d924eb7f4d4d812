"""The settings of a distillation, and those of measuring a model, which every run that writes weights has."""

from typing import Annotated, ClassVar, Self

from pydantic import BaseModel, Field, model_validator

from tokengraft.settings.forms import Form
from tokengraft.settings.places import Locations, OnePath, OptionalPath, OptionalSource, TrainingData

MEASURING = ["measure_model", "max_model_loss", "translations"]
MeasureModel = Annotated[bool, Field(description="Compare the written model with its base. Needs torch.")]
MaxModelLoss = Annotated[
    float | None,
    Field(
        ge=0,
        allow_inf_nan=False,
        description="Write nothing if bits per byte rise, or an encoder's cosine falls, by more than this percentage.",
    ),
]
Translations = Annotated[OptionalSource, Field(description="The English of the test text, line for line.")]
Tokens = Annotated[int | None, Field(ge=1, description="Tokens to distil on. By default, it follows the new rows.")]
RowsOnly = Annotated[bool, Field(description="Distil the new rows alone, and leave every other weight as it is.")]


def check_measuring(measure_model: bool, max_model_loss: float | None, translations: str | None, test: bool) -> None:
    if max_model_loss is not None and not measure_model:
        raise ValueError("--max-model-loss needs the model to be measured. Leave --measure-model on.")
    if translations and not test:
        raise ValueError("--translations go line for line with a text. Give that as --test-text.")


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

    sections: ClassVar = {"measuring": MEASURING} | Form.sections

    folder: OnePath = Field(description="The adapted tokenizer: a folder or s3:// URL.")
    training_data: TrainingData
    output: OptionalPath = Field(None, description="The folder to write. By default, the adapted tokenizer's own.")
    checkpoint: OptionalSource = Field(None, description="The teacher. By default, the folder's last one, or its base.")
    tokens: Tokens = None
    rows_only: RowsOnly = False
    keep_text: Locations = Field([], description="More text on which the model is to stay as it was.")
    test_text: Locations = Field([], description="Text to measure on. By default, held-out lines of the corpus.")
    translations: Translations = None
    measure_model: MeasureModel = True
    max_model_loss: MaxModelLoss = None

    def _settle(self) -> None:
        check_measuring(self.measure_model, self.max_model_loss, self.translations, bool(self.test_text))
