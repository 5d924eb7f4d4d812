"""The libraries whose behaviour decides a tokenizer's bytes. Their versions go in cache keys and reports."""

from functools import cache
from importlib.metadata import version


@cache
def library_versions() -> dict[str, str]:
    return {name: version(name) for name in ("tokengraft", "sentencepiece", "tokenizers", "regex")}
