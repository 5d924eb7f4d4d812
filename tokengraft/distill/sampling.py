"""Which text each step reads. The whole order is fixed beforehand, so a resumed run reads the same."""

import random
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import accumulate
from typing import NamedTuple, TypeVar

import numpy as np
import regex

from tokengraft.model.text import Encoded, TextEncoder

T = TypeVar("T")
_WORD_SO_FAR = regex.compile(r"(?r)[\p{L}\p{M}]{0,24}")
_NEXT_WORD = regex.compile(r"\s*(?:\w{1,12}|\S)?")
_SINCE_SPACE = regex.compile(r"(?r)\S{0,24}")
_WORDS_PER_PIECE = 4


class Sample(NamedTuple):
    text: str
    ids: list[int]  # the student's. A window's are as they were in its passage
    kept: bool = False  # the model is to stay as it was on it
    true_from: int | None = None  # the character from which the text's own tokens are part of the target
    scored_from: int = 0  # the character before which no token is predicted
    untaught: bool = False  # its own tokens are the whole target


def token_count(samples: Iterable[Sample]) -> int:
    return sum(len(one.ids) for one in samples)


def windows(passages: Sequence[str], encoder: TextEncoder, size: int) -> list[Sample]:
    """The passages in stretches of up to `size` tokens."""
    found: list[Sample] = []
    for at in range(0, len(passages), 1000):
        some = passages[at : at + 1000]
        for text, encoded in zip(some, encoder.encode(some), strict=True):
            found += _cut(text, encoded, size)
    return found


def _cut(text: str, encoded: Encoded, size: int) -> Iterator[Sample]:
    ends = {count: end for end, count in encoded.borders().items()}
    start, first = 0, 0
    while first < len(encoded.ids):
        counts = [n for n in range(first + size, first, -1) if n in ends] or [min(n for n in ends if n > first)]
        at_space = [n for n in counts[: max(size // 4, 4)] if n == len(encoded.ids) or _is_gap(text, ends[n])]
        last = (at_space or counts)[0]
        stretch = text[start : ends[last]].lstrip("\n")
        # A line keeps its indentation. Elsewhere the tokenizer may add a space of its own.
        if start and "\n" not in text[start - 1 : start + 1]:
            stretch = stretch.lstrip(" ")
        if stretch.strip():
            # Were the first token learnt, the model would expect every text to be in the new language.
            yield Sample(stretch, encoded.ids[first:last], true_from=1)
        start, first = ends[last], last


def _is_gap(text: str, at: int) -> bool:
    return any(character.isspace() for character in text[at - 1 : at + 1])


def shuffled(items: Sequence[T], draw: random.Random) -> Iterator[T]:
    """Again and again, in a new order each time."""
    while items:
        yield from draw.sample(items, len(items))


def balanced(pool: Sequence[Sample], new: Collection[int], draw: random.Random) -> Iterator[Sample]:
    """Every other window is drawn for the new piece that has been read least, against the root of its count."""
    holding: dict[int, list[Sample]] = defaultdict(list)
    for window in pool:
        for i in sorted({i for i in window.ids if i in new}):
            holding[i].append(window)
    if not holding:
        yield from shuffled(pool, draw)
        return
    place = {i: n for n, i in enumerate(holding)}
    sources = [shuffled(found, draw) for found in holding.values()]
    cost = np.array([len(found) for found in holding.values()]) ** -0.5
    read = cost / 2
    for window in shuffled(pool, draw):
        for chosen in (window, next(sources[int(read.argmin())])):
            places = [place[i] for i in set(chosen.ids) if i in place]
            read[places] += cost[places]
            yield chosen


def _list_item(text: str, start: int, end: int) -> str:
    """This piece of the text, after as much as makes it the same token again."""
    piece = text[start:end]
    if "\n" in piece or piece[-1].isspace():  # its spaces would join those of the list, so it keeps its neighbours
        before, after = _SINCE_SPACE.match(text, 0, start), _NEXT_WORD.match(text, end)
        assert before and after
        return " " + text[before.start() : after.end() if piece[-1].isspace() else end]
    if piece[0].isspace():
        return " " + piece.strip()
    is_word = _WORD_SO_FAR.fullmatch(piece)
    before = (_WORD_SO_FAR if is_word else _SINCE_SPACE).match(text, 0, start)
    assert before
    # A space would join the first token of a phrase such as `{"type": "`.
    return (" " if is_word or before.start() else "\n") + text[before.start() : end].strip()


def new_words(texts: Sequence[str], encoder: TextEncoder, new: Collection[int], draw: random.Random) -> Iterator[str]:
    """Each new piece in turn. One from inside a word follows a short start of that word."""
    found: dict[int, set[str]] = defaultdict(set)
    for text, encoded in zip(texts, encoder.encode(list(texts)), strict=True):
        for i, (start, end) in zip(encoded.ids, encoded.offsets, strict=True):
            if i in new and start < end:
                found[i].add(_list_item(text, start, end))
    shortest = [sorted(sorted(words), key=len)[:_WORDS_PER_PIECE] for words in found.values()]
    return map(draw.choice, shuffled(shortest, draw))


def take(samples: Iterable[Sample], tokens: float) -> list[Sample]:
    """The first that come nearest to this many tokens."""
    taken = []
    for one in samples:
        if tokens < len(one.ids) / 2:
            break
        taken.append(one)
        tokens -= len(one.ids)
    return taken


def into_steps(kinds: Iterable[Sequence[Sample]], step: int) -> list[list[Sample]]:
    """Steps of about `step` tokens, with the samples of each kind spread evenly over them."""
    placed: list[tuple[float, Sample]] = []
    for samples in kinds:
        ends = list(accumulate(len(one.ids) for one in samples))
        placed += [((end - len(one.ids) / 2) / ends[-1], one) for end, one in zip(ends, samples, strict=True)]
    steps: list[list[Sample]] = []
    room = 0.0
    for _, one in sorted(placed, key=lambda entry: entry[0]):
        if room < min(len(one.ids), step / 2) / 2:
            steps.append([])
            room = step
        steps[-1].append(one)
        room -= len(one.ids)
    return steps
