"""What the settings of all flows share, and what they need because people fill them in through Prefect's form."""

import re
from collections.abc import Iterator
from typing import Annotated, Any, ClassVar, Self

from pydantic import BaseModel, ConfigDict, Field, field_validator, model_validator

from tokengraft.errors import TokengraftError
from tokengraft.settings.corpus import ReadOptions
from tokengraft.settings.places import OptionalPath, Pasted, in_deployment, without_enter


class Form(BaseModel):
    model_config = ConfigDict(extra="forbid")
    # The fields that the form folds away. It sends them under their section's name, and all else gives them directly.
    sections: ClassVar[dict[str, list[str]]] = {"worker": ["store", "hf_token_block"]}

    reading: ReadOptions = Field(ReadOptions(), description="How to read the texts.")
    store: OptionalPath = Field(None, description="The cache: a folder or s3:// URL. By default TOKENGRAFT_STORE.")
    hf_token_block: Annotated[str | None, Field(pattern=r"^[a-z0-9-]+$"), Pasted] = Field(
        None,
        description="The name of a Secret block that holds the hub token, not the token. By default, HF_TOKEN is used.",
    )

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
