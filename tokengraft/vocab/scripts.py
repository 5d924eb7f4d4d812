"""The Unicode script of characters and pieces, and a little model-written text in many scripts."""

import tomllib
from collections import Counter
from collections.abc import Iterable, Mapping
from functools import cache
from importlib.resources import files

import numpy as np
import regex

from tokengraft.settings.languages import SCRIPTS

SHARED = "Shared"  # digits, punctuation, symbols and combining marks, which belong to no one script
JAPANESE = frozenset({"Han", "Hiragana", "Katakana"})
UNSPACED = JAPANESE | {"Thai", "Lao", "Khmer", "Myanmar", "Tibetan"}


@cache
def _any_script() -> regex.Pattern[str]:
    return regex.compile("|".join(rf"(?P<{name}>\p{{sc={name}}})" for name in SCRIPTS))


@cache
def script_of(char: str) -> str:
    match = _any_script().match(char)
    return match.lastgroup or SHARED if match else SHARED


@cache
def _all_characters() -> str:
    """No script lies past the fourth plane."""
    return np.arange(4 << 16, dtype="<u4").tobytes().decode("utf-32-le", "surrogatepass")


@cache
def characters_in(character_class: str) -> str:
    return "".join(regex.findall(f"{character_class}+", _all_characters(), flags=regex.V1))


def scripts_in(text: str) -> set[str]:
    return set(map(script_of, text)) - {SHARED}


def first_script(text: str) -> str:
    for char in text:
        if (script := script_of(char)) != SHARED:
            return script
    return SHARED


def count_by_script(texts: Iterable[str]) -> dict[str, int]:
    """Pieces by the script of their first letter, commonest first, so that the counts add up to the size."""
    return dict(Counter(map(first_script, texts)).most_common())


def matcher(own: Iterable[str] = (), extended: Iterable[str] = ()) -> regex.Pattern[str]:
    """Finds a character whose Script is among `own`, or whose Script_Extensions meet `extended`.

    Eviction goes by Script alone, so that `。` stays. Learning goes by the extensions, so that `،` is Arabic.
    """
    classes = [rf"\p{{sc={name}}}" for name in own if name in SCRIPTS] + [rf"\p{{scx={name}}}" for name in extended]
    return regex.compile(f"[{''.join(classes)}]" if classes else "(?!)")


def script_shares(characters: Mapping[str, int]) -> dict[str, float]:
    """Each script's share of the letters, largest first."""
    totals: Counter[str] = Counter()
    for char, count in characters.items():
        totals[script_of(char)] += count
    del totals[SHARED]
    return {script: count / totals.total() for script, count in totals.most_common()}


def _read(name: str) -> dict[str, list[str]]:
    texts = tomllib.loads(files("tokengraft.vocab").joinpath(name).read_text(encoding="utf-8"))
    return {language: text.splitlines() for language, text in texts.items()}


def sample_lines() -> dict[str, list[str]]:
    """A dozen short lines by language, to probe a tokenizer with. Apart from the code, they say the same things."""
    return _read("samples.toml")


def prose_lines() -> dict[str, list[str]]:
    """More languages, with enough varied sentences of each to estimate what it pays."""
    return _read("prose.toml")
