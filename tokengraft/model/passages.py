"""The running text to train on: a bounded sample of the corpus, without the lines that the model is measured on."""

import heapq
import zlib
from collections.abc import Collection, Iterable, Iterator

from tokengraft.model.lines import stretches

PASSAGE = 1200  # characters
MOST_CHARACTERS = 32_000_000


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


def sample(lines: Iterable[str], characters: int = MOST_CHARACTERS) -> list[str]:
    """Passages from all over the text, in an order that depends on their content alone."""
    chosen = heapq.nsmallest(characters // PASSAGE, passages(lines), key=lambda text: (zlib.crc32(text.encode()), text))
    return list(dict.fromkeys(chosen))


def without(found: Iterable[str], measured: Collection[str]) -> list[str]:
    """The passages without the lines that start as a measured one does, which may have been cut short."""
    starts = {line.strip()[:40] for line in measured}
    kept = ("\n".join(line for line in text.split("\n") if line.strip()[:40] not in starts) for text in found)
    return [text for text in kept if text.strip()]
