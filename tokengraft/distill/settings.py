"""What a distillation is asked for."""

from typing import ClassVar

from pydantic import Field

from tokengraft.settings.forms import (
    MEASURING,
    Chats,
    Form,
    Locations,
    MaxLength,
    MaxModelLoss,
    MeasureModel,
    OnePath,
    OptionalPath,
    OptionalSource,
    Questions,
    RowsOnly,
    Tokens,
    TrainingData,
    TrainingOptions,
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
    chats: Chats = Field([])
    max_length: MaxLength = None
    keep_text: Locations = Field([], description="More text on which the model is to stay as it was.")
    test_text: Locations = Field([], description="Text to measure on. By default, held-out lines of the corpus.")
    translations: Translations = None
    questions: Questions = None
    measure_model: MeasureModel = True
    max_model_loss: MaxModelLoss = None

    def training(self) -> TrainingOptions:
        return TrainingOptions(**self.shared_with(TrainingOptions))

    def _settle(self) -> None:
        check_measuring(
            self.measure_model, self.max_model_loss, self.translations, bool(self.test_text), self.questions
        )
