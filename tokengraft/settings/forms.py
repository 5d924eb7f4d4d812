"""What the settings of all jobs share: the types of their fields, and what Prefect's form needs of them."""

import os
import re
from collections.abc import Iterator
from enum import Enum
from importlib.util import find_spec
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, field_validator, model_validator

from tokengraft.errors import TokengraftError
from tokengraft.settings.corpus import ReadOptions

# Set for a deployment's runs, which start in a temporary folder that the worker then removes.
FROM_DEPLOYMENT = "TOKENGRAFT_NO_WORKING_FOLDER"
MAX_PIECES = 500_000
MEASURING = ["measure_model", "max_model_loss", "translations"]


def in_deployment() -> bool:
    return bool(os.environ.get(FROM_DEPLOYMENT))


class Place(Enum):
    PATH = "a path or an s3:// URL"
    SOURCE = "the same, or an id on the hub"


def as_list(value: Any) -> Any:
    return [] if value is None else [value] if isinstance(value, str) else value


def without_enter(value: Any) -> Any:
    """Enter in a form's field adds a line break."""
    return (value.strip("\r\n") or None) if value and isinstance(value, str) else value


def as_pasted(value: Any) -> Any:
    """A form does not show the spaces around what is pasted. In a shell or a program, they are meant."""
    if in_deployment() and isinstance(value, str):
        return value.strip() or None
    return without_enter(value)


def _as_roles(value: Any) -> Any:
    return [f"{key}={role}" for key, role in value.items()] if isinstance(value, dict) else as_list(value)


def _with_role(given: str) -> str:
    if not re.fullmatch(r".+=(id|offset|size|keep)", given := given.strip()):
        raise ValueError("Give KEY=id, KEY=offset, KEY=size or KEY=keep, such as image_start=id.")
    return given


Pasted = BeforeValidator(as_pasted)
Location = Annotated[str, Field(min_length=1), Pasted]
Locations = Annotated[list[Location], BeforeValidator(as_list), Place.SOURCE]
OneSource = Annotated[Location, Place.SOURCE]
OnePath = Annotated[Location, Place.PATH]
OptionalSource = Annotated[str | None, Pasted, Place.SOURCE]
OptionalPath = Annotated[str | None, Pasted, Place.PATH]
TrainingData = Annotated[
    Locations, Field(min_length=1, description="The corpus: files, folders, globs, hub dataset ids or s3:// URLs.")
]
ConfigValues = Annotated[
    list[Annotated[str, AfterValidator(_with_role)]],
    BeforeValidator(_as_roles),
    Field(
        description="What the values in the base's configs are that a run refuses to guess, each as KEY=id, "
        "KEY=offset, KEY=size or KEY=keep."
    ),
]
MeasureModel = Annotated[bool, Field(description="Compare the written model with its base. Needs torch.")]
MaxModelLoss = Annotated[
    float | None,
    Field(
        ge=0,
        allow_inf_nan=False,
        description="Write nothing unless the model is ready. Bits per byte may rise, and "
        "an encoder's cosine fall, by this percentage.",
    ),
]
Translations = Annotated[OptionalSource, Field(description="The English of the test text, line for line.")]
Questions = Annotated[
    OptionalSource,
    Field(
        description="Your own task, to measure the model on: a table or JSONL with `question`, and optionally "
        "`answer` and `context`, or a SQuAD file."
    ),
]
Tokens = Annotated[
    int | None, Field(ge=1, le=10**9, description="Tokens to distil on. By default, it follows the new rows.")
]
Chats = Annotated[Locations, Field(description="Chat logs to distil on as chats: OpenAI or ShareGPT messages.")]
Tracker = Literal["tensorboard", "wandb", "mlflow", "trackio", "comet_ml", "clearml", "aim", "dvclive", "swanlab"]
Rate = Annotated[float | None, Field(gt=0, le=1)]


class TrainingFields(BaseModel):
    """What `distill` and `pipeline` both take for a training, under the same names."""

    rows_only: bool = Field(False, description="Distil the new rows alone, and leave every other weight as it is.")
    max_length: int | None = Field(
        None, ge=32, description="The most tokens in one text to distil on. By default, 2,048."
    )
    plan: bool = Field(False, description="Time a few steps, tell the tokens, time and memory, and write nothing.")
    minutes: float | None = Field(
        None, gt=0, le=10**6, description="Distil on as many tokens as can be trained on and measured in this time."
    )
    report_to: Tracker | None = Field(None, description="Log the losses to this tracker. By default, to none.")
    rows_rate: Rate = Field(
        None,
        description="The new rows' rate, as a share of a typical value. A causal model's is 0.05, or 0.03 for phrases.",
    )
    lora_rate: Rate = Field(
        None, description="LoRA's learning rate, as a share of a layer's gain. A causal model's is 0.01."
    )
    lora_rank: int | None = Field(
        None, ge=1, le=1024, description="LoRA's rank. By default 16, and 64 for an embedder."
    )
    batch_tokens: int | None = Field(
        None, ge=16, description="Tokens in a step. By default 256 to 8,192, following the budget."
    )

    def check_training(self) -> None:
        if self.rows_only and (self.lora_rank or self.lora_rate):
            raise ValueError("--rows-only trains no LoRA. Leave it out, or --lora-rank and --lora-rate.")
        if self.report_to and not find_spec(self.report_to):
            raise ValueError(f"--report-to {self.report_to} needs its package. Run: pip install {self.report_to}")


class TrainingOptions(TrainingFields):
    tokens: int | None = None
    measure_model: bool = True  # which takes some of the minutes

    def identity(self) -> dict[str, Any]:
        """Those that decide what is trained. One that a later release adds changes no training's name."""
        chosen = self.model_dump(exclude={"plan", "report_to", "measure_model"}, exclude_defaults=True)
        return self.model_dump(include={"tokens", "rows_only", "max_length"}) | chosen


def places(model: type[BaseModel]) -> dict[str, Place]:
    fields = model.model_fields.items()
    return {name: mark for name, field in fields for mark in field.metadata if isinstance(mark, Place)}


def check_measuring(
    measure_model: bool,
    max_model_loss: float | None,
    translations: str | None,
    test: bool,
    questions: str | None = None,
) -> None:
    if questions and not measure_model:
        raise ValueError("--questions are for measuring the model. Leave --measure-model on.")
    if max_model_loss is not None and not measure_model:
        raise ValueError("--max-model-loss needs the model to be measured. Leave --measure-model on.")
    if translations and not test:
        raise ValueError("--translations go line for line with a text. Give that as --test-text.")


class Measuring(BaseModel):
    """For the commands that run no flow."""

    test_text: Locations = Field([], description="Text to measure on. By default, held-out or built-in lines.")
    translations: Translations = None
    questions: Questions = None
    measure_model: MeasureModel = True
    max_model_loss: MaxModelLoss = None

    @model_validator(mode="after")
    def _settle(self) -> Self:
        check_measuring(
            self.measure_model, self.max_model_loss, self.translations, bool(self.test_text), self.questions
        )
        return self


class Form(BaseModel):
    model_config = ConfigDict(extra="forbid", hide_input_in_errors=True)  # it may be a secret in the wrong field
    # The fields that the form folds away. It sends them under their section's name, and all else gives them directly.
    sections: ClassVar[dict[str, list[str]]] = {"worker": ["store", "hf_token_block"]}

    reading: ReadOptions = Field(ReadOptions(), description="How to read the texts.")
    store: OptionalPath = Field(
        None, description="The cache: a folder or s3:// URL. By default TOKENGRAFT_STORE, or ~/.cache/tokengraft."
    )
    hf_token_block: Annotated[str | None, Field(pattern=r"^[a-z0-9-]+$"), Pasted] = Field(
        None,
        description="The name of a Secret block that holds the hub token, not the token. By default, HF_TOKEN is used.",
    )

    def shared_with(self, other: type[BaseModel]) -> dict[str, Any]:
        return {name: value for name, value in self if name in other.model_fields}

    @classmethod
    def is_changed(cls, name: str, given: dict[str, Any]) -> bool:
        return name in given and given[name] != cls.model_fields[name].default

    @classmethod
    def unfolded(cls, given: dict[str, Any]) -> dict[str, Any]:
        """The values of the form's sections, beside the others. One that contradicts those stays in its section."""
        values = dict(given)
        for section, names in cls.sections.items():
            folded = values.pop(section) if isinstance(values.get(section), dict) else {}
            for name, value in folded.items():
                if name not in names or not cls.is_changed(name, values):
                    values[name] = value
                elif cls.is_changed(name, folded) and value != values[name]:
                    values.setdefault(section, {})[name] = value
        return values

    @model_validator(mode="before")
    @classmethod
    def _unfold(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        values = cls.unfolded(given)
        for section in cls.sections:
            if isinstance(twice := values.get(section), dict):
                raise ValueError(f"{', '.join(twice)} has one value in {section} and another beside it. Remove one.")
        return values

    @field_validator("reading", mode="before")
    @classmethod
    def _without_enter(cls, given: Any) -> Any:
        return {key: without_enter(value) for key, value in given.items()} if isinstance(given, dict) else given

    @model_validator(mode="after")
    def _settle_in_users_terms(self) -> Self:
        try:
            self._settle()
        except (TokengraftError, ValueError) as error:
            raise ValueError(in_users_terms(str(error))) from error
        return self

    def _settle(self) -> None:
        """Fill in what follows from other fields, and refuse those that do not go together."""


def _fields(model: type[BaseModel]) -> Iterator[str]:
    for subclass in model.__subclasses__():
        for name, field in subclass.model_fields.items():
            yield from type(field.default).model_fields if isinstance(field.default, BaseModel) else [name]
        yield from _fields(subclass)


def in_users_terms(message: str) -> str:
    """In a deployment's run, `--keep-text` becomes the field "Keep Text". A command in backticks stays as it is."""
    if not in_deployment():
        return message
    titles = {f"--{name.replace('_', '-')}": f'"{name.replace("_", " ").title()}"' for name in _fields(Form)}
    return re.sub(r"`[^`]*`|(?<![\w/-])--[a-z-]*[a-z]", lambda found: titles.get(found[0], found[0]), message)


class GgufSettings(BaseModel):
    """A tokenizer or a causal model, as a file for llama.cpp."""

    model_config = ConfigDict(extra="forbid", str_strip_whitespace=True)

    folder: str = Field(min_length=1, description="A result, or any model's folder, hub id or s3:// URL.")
    output: str = Field(min_length=1, description="The .gguf file to write.")
    model: bool = Field(False, description="Write the whole model, and not only its vocabulary.")
    llama_cpp: str | None = Field(None, description="The folder of convert_hf_to_gguf.py. By default it is on PATH.")
    outtype: Literal["f32", "f16", "bf16", "q8_0"] | None = Field(
        None, description="The type of the tensors. By default, the converter chooses."
    )

    @model_validator(mode="after")
    def _for_a_model(self) -> Self:
        if (self.llama_cpp or self.outtype) and not self.model:
            raise ValueError("--llama-cpp and --outtype are for the whole model. Add --model.")
        return self
