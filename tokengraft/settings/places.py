"""The fields that say where something is. Their types mark them, so that nothing has to list them by name."""

import os
from enum import Enum
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, Field

FROM_DEPLOYMENT = "TOKENGRAFT_NO_WORKING_FOLDER"  # set for a deployment's runs, those of earlier releases too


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


def places(model: type[BaseModel]) -> dict[str, Place]:
    fields = model.model_fields.items()
    return {name: mark for name, field in fields for mark in field.metadata if isinstance(mark, Place)}
