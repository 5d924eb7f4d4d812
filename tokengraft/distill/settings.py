"""What a distillation is asked for, and the numbers that it goes by. docs/design.md gives the reasons for those."""

from dataclasses import dataclass
from typing import ClassVar

from pydantic import Field

from tokengraft.settings.forms import (
    MEASURING,
    Form,
    Locations,
    MaxModelLoss,
    MeasureModel,
    OnePath,
    OptionalPath,
    OptionalSource,
    Questions,
    RowsOnly,
    Tokens,
    TrainingData,
    Translations,
    check_measuring,
)


class DistillSettings(Form):
    """Train a model to use its adapted tokenizer, with its base as the teacher."""

    sections: ClassVar = {"measuring": [*MEASURING, "questions"]} | Form.sections

    folder: OnePath = Field(description="The adapted tokenizer: a folder or s3:// URL.")
    training_data: TrainingData
    output: OptionalPath = Field(None, description="The folder to write. By default, the adapted tokenizer's own.")
    checkpoint: OptionalSource = Field(None, description="The teacher. By default, the folder's last one, or its base.")
    tokens: Tokens = None
    rows_only: RowsOnly = False
    keep_text: Locations = Field([], description="More text on which the model is to stay as it was.")
    test_text: Locations = Field([], description="Text to measure on. By default, held-out lines of the corpus.")
    translations: Translations = None
    questions: Questions = None
    measure_model: MeasureModel = True
    max_model_loss: MaxModelLoss = None

    def _settle(self) -> None:
        check_measuring(
            self.measure_model, self.max_model_loss, self.translations, bool(self.test_text), self.questions
        )


@dataclass(frozen=True)
class Recipe:
    tokens_per_row: int  # the default budget
    window: int  # tokens in one text, in a short run
    rows_rate: float  # as a share of a typical value in the embeddings
    lora_rate: float  # as a share of a layer's gain, before it is divided by the root of the steps
    hard: float = 0.5  # the weight of the true next token, against the teacher's
    states: float = 1.0  # the weight of the hidden states
    kept: float = 0.2  # the share of text on which the model is to stay as it was
    kept_weight: float = 2.0  # of the next token's loss there
    damped: int = 16  # the main directions of the last states, along which the output rows move less
    unread: int = 96  # the main directions of a layer's inputs in kept text, which LoRA does not read
    repeated: float = 0.0  # the share of texts that are read twice over


RECIPES: dict[str, Recipe] = {
    "causal": Recipe(tokens_per_row=250, window=64, rows_rate=0.05, lora_rate=0.01, repeated=0.2),
    "sentence": Recipe(tokens_per_row=100, window=14, rows_rate=0.08, lora_rate=0.03, states=2.0),
    "masked": Recipe(tokens_per_row=200, window=48, rows_rate=0.05, lora_rate=0.01),
}
