"""What the settings of a flow need because people fill them in through Prefect's form."""

import os
import re
from collections.abc import Iterator
from typing import Any

from pydantic import BaseModel, field_validator

FROM_DEPLOYMENT = "TOKENGRAFT_NO_WORKING_FOLDER"  # set for a deployment's runs, those of earlier releases too
_ONE_LINE = (
    "original", "recipe", "training_data", "output", "test_text", "keep_text", "add_pieces", "add_tokens", "checkpoint",
    "reading", "store", "dask", "hf_token_block", "folder", "translations",
)  # fmt: skip


class Form(BaseModel):
    @field_validator(*_ONE_LINE, mode="before", check_fields=False)
    @classmethod
    def _without_enter(cls, value: Any) -> Any:
        """Enter in a field adds a line break, which would end up in a folder's name."""
        if isinstance(value, list):
            return list(map(cls._without_enter, value))
        if isinstance(value, dict):
            return {key: cls._without_enter(item) for key, item in value.items()}
        return (value.strip("\r\n") or None) if value and isinstance(value, str) else value


def _fields(model: type[BaseModel]) -> Iterator[str]:
    for subclass in model.__subclasses__():
        for name, field in subclass.model_fields.items():
            yield from type(field.default).model_fields if isinstance(field.default, BaseModel) else [name]
        yield from _fields(subclass)


def in_users_terms(message: str) -> str:
    """In a deployment's run, `--keep-text` becomes the field "Keep Text". A command in backticks stays as it is."""
    if not os.environ.get(FROM_DEPLOYMENT):
        return message
    titles = {f"--{name.replace('_', '-')}": f'"{name.replace("_", " ").title()}"' for name in _fields(Form)}
    return re.sub(r"`[^`]*`|(?<![\w/-])--[a-z-]*[a-z]", lambda found: titles.get(found[0], found[0]), message)
