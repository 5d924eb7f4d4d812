"""The lines that two models are compared on."""

import math
import tomllib
from collections.abc import Iterable, Iterator, Sequence
from importlib.resources import files
from itertools import islice
from typing import NamedTuple

from pydantic import BaseModel

from tokengraft.errors import TokengraftError
from tokengraft.vocab.load import LoadedTokenizer
from tokengraft.vocab.samples import prose_lines

MOST_LINES = 100_000  # that are read to choose from
_MOST_PAIRS = 1000


class Size(NamedTuple):
    lines: int
    length: int  # in characters


SHORT, FULL = Size(10, 120), Size(50, 500)


class Lines(BaseModel):
    """`english` is line for line with `target`, if there are translations. The pairs are for retrieval."""

    name: str = ""
    target: list[str] = []
    english: list[str] = []
    pairs: list[tuple[str, str]] = []

    def every_line(self) -> list[str]:
        return [*self.target, *self.english, *(line for pair in self.pairs for line in pair)]


def stretches(line: str, length: int) -> Iterator[str]:
    """The line in parts of up to `length` characters, cut at spaces where it has any."""
    start = 0
    while len(line) - start > length:
        end = line.rfind(" ", start + length // 2, start + length) + 1 or start + length
        yield line[start:end].rstrip(" ")
        start = end
    yield line[start:]


def _spaced(count: int, wanted: int) -> range:
    return range(0, count, max(1, math.ceil(count / wanted)))


def choose_lines(name: str, text: Iterable[str], translations: Iterable[str] | None, size: Size) -> Lines:
    """Evenly spaced lines of the text."""
    lines = list(islice(text, MOST_LINES))
    chosen = _spaced(len(lines), size.lines)
    if translations is None:
        return Lines(name=name, target=[next(stretches(lines[n], size.length)) for n in chosen])
    sources = list(islice(translations, MOST_LINES))
    if len(sources) != len(lines):
        raise TokengraftError(
            f"--translations has {len(sources):,} lines and the test text {len(lines):,}, blank ones aside. "
            "Give the English of each line of the test text, in the same order."
        )
    # Half of a line would not be the translation of half of another.
    pairs = [(line[: FULL.length], source[: FULL.length]) for line, source in zip(lines, sources, strict=True)]
    target, english = [pairs[n][0] for n in chosen], [pairs[n][1] for n in chosen]
    return Lines(name=name, target=target, english=english, pairs=pairs[:_MOST_PAIRS])


def built_in_lines(base: LoadedTokenizer, result: LoadedTokenizer, size: Size) -> Lines:
    """Where there is no text, that of the language whose tokens the result saves most, if it saves any."""

    def saving(lines: list[str]) -> float:
        return 1 - sum(map(len, result.encode(lines))) / max(1, sum(map(len, base.encode(lines))))

    language, lines = max(prose_lines().items(), key=lambda item: saving(item[1]))
    return choose_lines(f"model-written {language}", lines, None, size) if saving(lines) > 0.02 else Lines()


def english_lines(count: int) -> Sequence[str]:
    return prose_lines()["English"][:count]


def chats(count: int) -> list[list[str]]:
    """Questions with their answers."""
    return tomllib.loads(files("tokengraft.model").joinpath("probes.toml").read_text(encoding="utf-8"))["chat"][:count]
