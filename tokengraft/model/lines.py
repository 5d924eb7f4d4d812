"""A model's text: the lines that it is measured on, and the passages without them that it is trained on."""

import hashlib
import heapq
import re
import zlib
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import chain, pairwise
from typing import NamedTuple, TypeVar

from pydantic import BaseModel

from tokengraft.corpus.read.files import DataFile, read_each
from tokengraft.corpus.read.readers import filled_blocks, read_blocks
from tokengraft.corpus.read.sources import listing
from tokengraft.errors import TokengraftError
from tokengraft.model.questions import Question
from tokengraft.settings.corpus import ReadOptions
from tokengraft.vocab.load import LoadedTokenizer
from tokengraft.vocab.scripts import prose_lines

T = TypeVar("T")
MOST_LINES = 100_000  # that are read to choose from
_MOST_PAIRS, _MOST_QUESTIONS = 1000, 2000
PASSAGE, PAGE = 1200, 4800  # characters
_LINES_A_PAGE = 12  # 50 lines come with four pages
MOST_CHARACTERS = 32_000_000
_SENTENCE_END = re.compile(r"(?<=[.!?:؟।።។])\s|(?<=[。！？：])|\t")
_TELLING = 20  # characters
_MOST_HOLDERS = 20  # lines, of one sentence
_LONGEST_IDIOM = 40  # characters
_INDENTED = re.compile(r"^[ \t]", re.MULTILINE)


class Size(NamedTuple):
    lines: int
    length: int  # in characters


SHORT, FULL = Size(10, 120), Size(50, 500)


class Lines(BaseModel):
    """All that a model is measured on. `english` is line for line with `target`, if there are translations."""

    name: str = ""
    target: list[str] = []
    english: list[str] = []
    pairs: list[tuple[str, str]] = []  # more lines with their English
    pages: list[str] = []  # of running text
    questions: list[Question] = []

    def every_line(self) -> list[str]:
        texts = [*self.target, *self.english, *chain(*self.pairs), *self.pages]
        texts += [text for one in self.questions for text in (one.question, one.context, *one.answers)]
        return [line for text in texts for line in text.split("\n") if line.strip()]

    def digest(self) -> str:
        return hashlib.sha256(self.model_dump_json(exclude={"name"}).encode()).hexdigest()


def lines_of(files: Sequence[DataFile], sources: Sequence[str], paired: bool = False) -> Iterator[str]:
    """Blank ones too. A text that goes line for line with another is not repeated by its weight."""
    blocks = read_each(files, read_blocks) if paired else filled_blocks(files, sources, lambda _: None, blank=True)
    for block in filter(None, blocks):
        yield from block.decode().removesuffix("\n").split("\n")


def first_lines(lines: Iterable[str]) -> Iterator[str]:
    """As many as are read to choose from. Blank ones do not count."""
    left = MOST_LINES
    for line in lines:
        yield line
        if not (left := left - bool(line.strip())):
            return


def read_test(
    test: Sequence[str], translations: str | None, reading: ReadOptions
) -> tuple[Iterable[str], list[str] | None]:
    """The test text and its translations, as `choose_lines` takes them."""

    def read(sources: Sequence[str]) -> Iterator[str]:
        return lines_of(listing(sources, reading).files, sources, paired=bool(translations))

    return read(test) if test else (), list(first_lines(read([translations]))) if translations else None


def stretches(line: str, length: int) -> Iterator[str]:
    """The line in parts of up to `length` characters, cut at spaces where it has any."""
    start = 0
    while len(line) - start > length:
        end = line.rfind(" ", start + length // 2, start + length) + 1 or start + length
        yield line[start:end].rstrip(" ")
        start = end
    yield line[start:]


def spaced(items: Sequence[T], wanted: int) -> list[T]:
    """As many as are wanted, from all over."""
    count = min(wanted, len(items))
    return [items[n * len(items) // count] for n in range(count)]


def _paired(lines: list[str], sources: list[str]) -> list[tuple[str, str]]:
    """By their places, where a blank line stands for one that is missing, or else with the blank lines left out."""
    ours, theirs = ([n for n, line in enumerate(text) if line.strip()] for text in (lines, sources))
    if len(ours) == len(theirs):
        unbroken = [places == list(range(len(places))) for places in (ours, theirs)]
        if ours != theirs and not any(unbroken):
            place = next(min(first, second) for first, second in zip(ours, theirs, strict=True) if first != second)
            raise TokengraftError(
                f"Line {place + 1:,} is blank in only one of the test text and --translations, so it is not known "
                "which lines go together. Remove the blank lines, or put them in the same places."
            )
        return [(lines[first], sources[second]) for first, second in zip(ours, theirs, strict=True)]
    if len(lines) != len(sources) or not ours or not theirs:
        raise TokengraftError(
            f"--translations has {len(theirs):,} lines and the test text {len(ours):,}, blank ones aside. "
            "Give the English of each line of the test text, in the same order."
        )
    return [(lines[n], sources[n]) for n in sorted(set(ours) & set(theirs))]


def pages_of(lines: Iterable[str], size: Size) -> list[str]:
    """A text that is shorter than a page gives a short one. A quick measure reads none."""
    if size == SHORT:
        return []
    found = list(map(without_loose_blanks, passages(lines, PAGE)))
    return spaced(found[:-1] or found, max(1, size.lines // _LINES_A_PAGE))


def choose_lines(
    name: str, text: Iterable[str], translations: Iterable[str] | None, size: Size, questions: Sequence[Question] = ()
) -> Lines:
    """Evenly spaced lines and pages of the text or, where there is none, of the questions."""
    given, asked = list(first_lines(text)), spaced(questions, _MOST_QUESTIONS)
    lines, running = [line for line in given if line.strip()], given
    if asked and not lines:
        texts = (one.context or max([one.question, *one.answers], key=len) for one in asked)
        name, running = "the text of the questions", [" ".join(text.split()) for text in dict.fromkeys(texts)]
        lines = running
    found = Lines(name=name, pages=pages_of(running, size), questions=asked)
    if translations is None:
        found.target = [next(stretches(line, size.length)) for line in spaced(lines, size.lines)]
        return found
    # Half of a line would not be the translation of half of another.
    pairs = _paired(given, list(first_lines(translations)))
    pairs = [(line[: FULL.length], source[: FULL.length]) for line, source in pairs]
    chosen = spaced(pairs, size.lines)
    found.target, found.english = [line for line, _ in chosen], [source for _, source in chosen]
    found.pairs = pairs[:_MOST_PAIRS]
    return found


def built_in_lines(base: LoadedTokenizer, result: LoadedTokenizer, size: Size) -> Lines:
    """Where there is no text, that of the language whose tokens the result saves most, if it saves any."""

    def saving(lines: list[str]) -> float:
        return 1 - sum(map(len, result.encode(lines))) / max(1, sum(map(len, base.encode(lines))))

    language, lines = max(prose_lines().items(), key=lambda item: saving(item[1]))
    return choose_lines(f"model-written {language}", lines, None, size) if saving(lines) > 0.02 else Lines()


def english_lines(count: int) -> Sequence[str]:
    return prose_lines()["English"][:count]


def passages(lines: Iterable[str], length: int = PASSAGE) -> Iterator[str]:
    """Neighbouring lines stay together, as those of a program or a dialogue make sense only so.

    Up to two blank lines stay between them, and do not move the passages' ends.
    """
    waiting: list[str] = []
    size = blank = 0
    for line in lines:
        if not line.strip():
            blank += 1
            continue
        waiting += [""] * min(blank, 2) if waiting else []
        blank = 0
        for stretch in stretches(line, PASSAGE):
            waiting.append(stretch)
            size += len(stretch) + 1
            if size >= length:
                yield "\n".join(waiting)
                waiting, size = [], 0
    if waiting:
        yield "\n".join(waiting)


def _without_blanks(passage: str) -> str:
    return re.sub("\n\n+", "\n", passage).strip("\n")


def without_loose_blanks(passage: str) -> str:
    """Blank lines are part of an indented text, such as a program. In any other they may be how the file was saved."""
    return passage if _INDENTED.search(passage) else _without_blanks(passage)


def sample_passages(lines: Iterable[str], characters: int = MOST_CHARACTERS) -> list[str]:
    """Passages from all over the text, in an order that depends on their content alone."""
    found = ((_without_blanks(text), text) for text in passages(lines))
    chosen = heapq.nsmallest(characters // PASSAGE, found, key=lambda pair: (zlib.crc32(pair[0].encode()), pair))
    return list(dict(chosen).values())


def sentences_of(line: str) -> list[str]:
    """Those long enough to tell a text by. A label such as `Question:` is one of its own."""
    return [part for part in map(str.strip, _SENTENCE_END.split(line)) if len(part) >= _TELLING]


def without_lines(found: Iterable[str], measured: Collection[str]) -> list[str]:
    """The passages without the lines that are measured, start with one that was cut short, or share a sentence.

    What many lines share, such as an instruction before each, belongs to none of them. Nor does a short line that
    follows many others, such as `else:`, without which a program is none.
    """
    texts = [text.split("\n") for text in found]
    whole = {line.strip() for line in measured}
    sentences, by_start = {part for line in whole for part in sentences_of(line)}, defaultdict(list)
    for line in whole:
        by_start[line[:_TELLING]].append(line)
    lines, holders = {line.strip() for text in texts for line in text if line}, defaultdict(set)
    for line in lines:
        starts = filter(line.startswith, by_start.get(line[:_TELLING], ()))
        for part in (*starts, *sentences.intersection(sentences_of(line))):
            holders[part].add(line)
    most = max(2, min(_MOST_HOLDERS, len(lines) // 10))
    dropped = whole.union(*(held for held in holders.values() if len(held) <= most))
    follows = defaultdict(set)
    for text in texts:
        for before, line in pairwise(filter(None, map(str.strip, text))):
            if line in dropped and len(line) <= _LONGEST_IDIOM:
                follows[line].add(before)
    dropped -= {line for line, others in follows.items() if len(others) > most}
    kept = ("\n".join(line for line in text if line.strip() not in dropped) for text in texts)
    return [text for text in kept if text.strip()]
