"""Finding a recipe's TOML file and reading it, with a message for each mistake that names the key and the choices."""

import re
import tomllib
from collections.abc import Collection, Sequence
from difflib import get_close_matches
from importlib import resources
from pathlib import Path, PurePosixPath
from typing import Any, Literal, get_args, get_origin

from pydantic import TypeAdapter, ValidationError

from tokengraft.errors import TokengraftError
from tokengraft.scratch import BUILT_IN
from tokengraft.scratch.recipe import BLOCKS, REQUIRED, TABLES, TRAINERS, Block, Options, Recipe
from tokengraft.scratch.settings import BuildSettings
from tokengraft.storage.locations import accessing, filesystem

RECIPE_FORMAT = 1
MAX_RECIPE_BYTES = 2**20


def recipe_text(recipe: str) -> str:
    if name := _closest(recipe, BUILT_IN):
        return resources.files("tokengraft.scratch").joinpath(f"recipes/{name}.toml").read_text("utf-8")
    near = "".join(
        f"Did you mean {name}? " for name in get_close_matches(PurePosixPath(recipe).name.lower(), BUILT_IN, 1, 0.8)
    )
    absent = TokengraftError(f"There is no recipe {recipe}. {near}Give a TOML file, or one of: {', '.join(BUILT_IN)}.")
    if re.fullmatch(r"[\w -]+", recipe) and not Path(recipe).is_file():  # a bare name, which is no relative path
        raise absent
    fs, path = filesystem(recipe)
    with accessing(recipe):
        if not fs.exists(path) or fs.isdir(path):
            raise absent
        if fs.size(path) > MAX_RECIPE_BYTES:
            raise TokengraftError(f"{recipe} is over 1 MB, so it is no recipe. Check the path.")
        try:
            return fs.read_text(path, encoding="utf-8-sig")
        except UnicodeDecodeError as error:
            raise TokengraftError(f"{recipe} is not UTF-8 text. Save it as UTF-8.") from error


def load_recipe(
    recipe: str, vocab_size: int | None = None, model_type: str | None = None, symbols: Sequence[str] = ()
) -> Recipe:
    """A recipe by name or location, with a build's own choices in place of its defaults."""
    text = recipe_text(recipe)
    try:
        parsed = _parse(tomllib.loads(text))
        if vocab_size:
            parsed.trainer["vocab_size"] = vocab_size
        if "vocab_size" not in parsed.trainer:
            raise TokengraftError("trainer.vocab_size is missing. Add it, or give --vocab-size.")
        if parsed.is_sentencepiece:
            parsed.model.options["model_type"] = model_type or parsed.model.options.get("model_type", "bpe")
            symbols = [*parsed.trainer.get("user_defined_symbols", []), *symbols]
            parsed.trainer["user_defined_symbols"] = list(dict.fromkeys(symbols))
        elif model_type or symbols:
            raise TokengraftError(
                "--model-type and --user-defined-symbols are for the sentencepiece recipe. For this one, "
                "print it with `tokenizer recipe`, and edit [model] or [special_tokens]."
            )
        parsed.check()
    except tomllib.TOMLDecodeError as error:
        raise TokengraftError(f"{recipe} is not valid TOML: {error}. `tokenizer recipe bert` prints one.") from error
    except TokengraftError as error:
        raise TokengraftError(f"In the recipe {PurePosixPath(recipe).name}, {error}") from error
    return parsed


def recipe_for(settings: BuildSettings) -> Recipe:
    return load_recipe(settings.recipe, settings.vocab_size, settings.model_type, settings.user_defined_symbols)


def _closest(name: str, choices: Collection[str]) -> str | None:
    """The choice that differs at most in letter case, separators and a plural's s."""

    def plain(text: str) -> str:
        return re.sub(r"[-_ ]", "", text.lower()).removesuffix("s")

    return next((choice for choice in choices if plain(choice) == plain(name)), None)


def _keyed(where: str, table: Any, keys: Collection[str]) -> Options:
    """The table with its keys spelled as the catalog spells them."""
    if not isinstance(table, dict):
        raise TokengraftError(f"{where} must be a table. Its keys are: {', '.join(keys)}.")
    keyed = {}
    for given, value in table.items():
        path = f"{where}.{given}".lstrip(".")
        if not (key := _closest(given, keys)):
            raise TokengraftError(f"{path!r} is not a known key. Choose from: {', '.join(keys)}.")
        if key in keyed:
            raise TokengraftError(f"{path} is given twice. Remove one.")
        keyed[key] = value
    return keyed


def _choice(where: str, value: Any, choices: Collection[str]) -> str:
    if isinstance(value, str) and (choice := _closest(value, choices)):
        return choice
    problem = "is missing" if value is None else f"cannot be {value!r}"
    raise TokengraftError(f"{where} {problem}. Choose from: {', '.join(choices)}.")


def _options(where: str, table: Any, types: Options) -> Options:
    options = _keyed(where, table, types)
    for key, value in options.items():
        if get_origin(types[key]) is Literal:
            options[key] = _choice(f"{where}.{key}", value, get_args(types[key]))
            continue
        try:
            options[key] = TypeAdapter(types[key]).validate_python(value, strict=True)
        except ValidationError as error:
            raise TokengraftError(f"{where}.{key} cannot be {value!r}. {error.errors()[0]['msg']}.") from error
    return options


def _block(where: str, table: Any, choices: dict[str, Options]) -> Block:
    """A block is a table with a type, or just its type's name."""
    table = table if isinstance(table, dict) else {"type": table}
    name = _choice(f"{where}.type", next((table[key] for key in table if key.lower() == "type"), None), choices)
    options = _options(where, table, {"type": str} | choices[name])
    del options["type"]
    if absent := [key for key in REQUIRED.get(name, []) if key not in options]:
        raise TokengraftError(f"{where}.{absent[0]} is missing. {name} takes: {', '.join(choices[name])}.")
    if "regex" in choices[name] and ("regex" in options) == ("pattern" in options):
        raise TokengraftError(f"{where} needs exactly one of: pattern (plain text), regex.")
    return Block(type=name, options=options)


def _parse(document: Options) -> Recipe:
    # A newer format may have keys of its own, so its number is looked at first.
    if isinstance(number := document.get("format"), int) and number > RECIPE_FORMAT:
        raise TokengraftError(f"format {number} is that of a newer tokengraft. Upgrade to use it.")
    sections = _keyed("", document, ["format", *Recipe.model_fields])
    if (number := sections.pop("format", RECIPE_FORMAT)) != RECIPE_FORMAT:
        raise TokengraftError(f"format cannot be {number!r}. Choose from: {RECIPE_FORMAT}.")
    model = _block("model", sections.pop("model", None), BLOCKS["model"])
    parsed: Options = {
        "model": model,
        "trainer": _options("trainer", sections.pop("trainer", {}), TRAINERS[model.type]),
    }
    for name, value in sections.items():
        if name in TABLES:
            parsed[name] = _options(name, value, TABLES[name])
        elif isinstance(value, list):
            parsed[name] = [_block(f"{name}[{i}]", item, BLOCKS[name]) for i, item in enumerate(value)]
        else:
            parsed[name] = [_block(name, value, BLOCKS[name])]
    return Recipe(**parsed)
