"""A little text in many languages, for where the user gives none. All of it is model-written."""

import tomllib
from importlib.resources import files


def _read(name: str) -> dict[str, list[str]]:
    texts = tomllib.loads(files("tokengraft.vocab").joinpath(name).read_text(encoding="utf-8"))
    return {language: text.splitlines() for language, text in texts.items()}


def sample_lines() -> dict[str, list[str]]:
    """A dozen short lines by language, to probe a tokenizer with. Apart from the code, they say the same things."""
    return _read("samples.toml")


def prose_lines() -> dict[str, list[str]]:
    """More languages, with enough varied sentences of each to estimate what it pays."""
    return _read("prose.toml")
