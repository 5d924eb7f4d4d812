"""A model's text: the lines that it is measured on, and the passages without them that it is trained on."""

import heapq
import math
import tomllib
import zlib
from collections.abc import Collection, Iterable, Iterator, Sequence
from importlib.resources import files
from itertools import islice
from typing import NamedTuple

from pydantic import BaseModel

from tokengraft.errors import TokengraftError
from tokengraft.vocab.load import LoadedTokenizer
from tokengraft.vocab.scripts import prose_lines

MOST_LINES = 100_000  # that are read to choose from
_MOST_PAIRS = 1000
PASSAGE = 1200  # characters
MOST_CHARACTERS = 32_000_000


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


def passages(lines: Iterable[str]) -> Iterator[str]:
    """Neighbouring lines stay together, as those of a program or a dialogue make sense only so."""
    waiting, size = [], 0
    for line in lines:
        for stretch in stretches(line, PASSAGE):
            waiting.append(stretch)
            size += len(stretch) + 1
            if size >= PASSAGE:
                yield "\n".join(waiting)
                waiting, size = [], 0
    if waiting:
        yield "\n".join(waiting)


def sample_passages(lines: Iterable[str], characters: int = MOST_CHARACTERS) -> list[str]:
    """Passages from all over the text, in an order that depends on their content alone."""
    chosen = heapq.nsmallest(characters // PASSAGE, passages(lines), key=lambda text: (zlib.crc32(text.encode()), text))
    return list(dict.fromkeys(chosen))


def without_lines(found: Iterable[str], measured: Collection[str]) -> list[str]:
    """The passages without the lines that start as a measured one does, which may have been cut short."""
    starts = {line.strip()[:40] for line in measured}
    kept = ("\n".join(line for line in text.split("\n") if line.strip()[:40] not in starts) for text in found)
    return [text for text in kept if text.strip()]
