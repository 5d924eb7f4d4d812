"""A little text in many languages, for where the user gives none. All of it is model-written."""

import tomllib
from importlib.resources import files


def sample_lines() -> dict[str, list[str]]:
    """A dozen lines by language. Apart from the code, they say the same things."""
    texts = tomllib.loads(files("tokengraft.vocab").joinpath("samples.toml").read_text(encoding="utf-8"))
    return {language: text.splitlines() for language, text in texts.items()}
