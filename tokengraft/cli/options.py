"""Flags, made from the fields of the settings, so that the command and the form say the same."""

from argparse import ArgumentParser, BooleanOptionalAction, Namespace
from collections.abc import Callable, Iterable
from typing import Any, Literal, TypeVar, get_args, get_origin

from pydantic import BaseModel
from pydantic.fields import FieldInfo

M = TypeVar("M", bound=BaseModel)
MANY: dict[str, Any] = {"nargs": "+", "action": "extend"}
BASE = "a hub id, model folder, tokenizer file or s3:// URL"
# What a flag's value is called, by the last word of its name. Any other text is a NAME.
_VALUES = {
    "original": "BASE",
    "checkpoint": "MODEL",
    "data": "DATA",
    "text": "DATA",
    "output": "PATH",
    "store": "PATH",
    "cpp": "PATH",
    "pieces": "FILE",
    "tokens": "FILE",
    "translations": "FILE",
    "values": "KEY=ROLE",
    "dask": "ADDRESS",
}


def add_command(
    commands: Any, name: str, run: Callable[[Namespace], None], summary: str, *, json: bool = True
) -> ArgumentParser:
    parser: ArgumentParser = commands.add_parser(name, help=summary, description=f"{summary[0].upper()}{summary[1:]}.")
    parser.set_defaults(run=run)
    if json:
        parser.add_argument("--json", action="store_true", help="print one JSON object and nothing else")
    return parser


def _how_given(name: str, field: FieldInfo) -> dict[str, Any]:
    """A flag that is not given is None, and leaves the field's default."""
    types = [field.annotation, *get_args(field.annotation)]
    if bool in types:
        return {"action": BooleanOptionalAction if field.default else "store_true", "default": None}
    if int in types:
        return {"type": int, "metavar": "N"}
    if float in types:
        return {"type": float, "metavar": "PERCENT"}
    if choices := [get_args(one) for one in types if get_origin(one) is Literal]:
        return {"type": str.lower, "choices": choices[0]}
    value = "TOKEN" if "special" in name else _VALUES.get(name.rpartition("_")[2], "NAME")
    if get_origin(field.annotation) is list:
        return {"metavar": value, **MANY}
    return {"metavar": value}


def _help(field: FieldInfo) -> str:
    """In argparse's manner: no capital at the start, and no full stop."""
    text = (field.description or "").removesuffix(".").replace("%", "%%")
    if not field.is_required() and field.default and field.default is not True:
        text += f" (default: {field.default})"
    return text[:1].lower() + text[1:]


def add_flags(parser: ArgumentParser, model: type[BaseModel], names: Iterable[str] = (), title: str = "") -> None:
    """For these fields or, without `names`, for all. With a title they form a group."""
    group = parser.add_argument_group(title) if title else parser
    for name in names or model.model_fields:
        field = model.model_fields[name]
        if isinstance(field.default, BaseModel):
            add_flags(parser, type(field.default), title=_help(FieldInfo(description=field.description)))
        elif name == "folder":
            group.add_argument(name, metavar="DIR", help=_help(field))
        else:
            flag = f"--{name.replace('_', '-')}"
            group.add_argument(flag, required=field.is_required(), help=_help(field), **_how_given(name, field))


def from_flags(args: Namespace, model: type[M]) -> M:
    given: dict[str, Any] = {}
    for name, field in model.model_fields.items():
        if isinstance(field.default, BaseModel):
            given[name] = from_flags(args, type(field.default))
        elif getattr(args, name, None) is not None:
            given[name] = getattr(args, name)
    return model(**given)
