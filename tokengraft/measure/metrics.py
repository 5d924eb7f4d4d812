"""Fertility and its companions, over text of any length."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain

from tokengraft.errors import TokengraftError
from tokengraft.measure.models import Metrics
from tokengraft.progress import working
from tokengraft.vocab.encoders import Encoder
from tokengraft.vocab.load import encoder_in

_BATCH_CHARACTERS = 500_000


class Tally:
    """One tokenizer's running totals."""

    def __init__(self, encoder: Encoder) -> None:
        self._encoder, self._uses = encoder, Counter[int]()
        self.words = self.characters = self.lines = 0

    def add(self, lines: Sequence[str]) -> list[list[int]]:
        """Count these lines, and return their ids."""
        encoded = self._encoder.encode(lines)
        self._uses.update(chain.from_iterable(encoded))
        self.words += sum(len(line.split()) for line in lines)
        self.characters += sum(map(len, lines))
        self.lines += len(lines)
        return encoded

    def metrics(self) -> Metrics:
        tokens = self._uses.total()
        if not tokens or not self.words:
            raise TokengraftError("The test text gives no tokens, so there is nothing to measure. Give other text.")
        return Metrics(
            fertility=tokens / self.words,
            characters_per_token=self.characters / tokens,
            unknown_rate=sum(uses for i, uses in self._uses.items() if i == self._encoder.unknown_id) / tokens,
            byte_fallback_rate=sum(uses for i, uses in self._uses.items() if self._encoder.is_byte(i)) / tokens,
            tokens=tokens,
            words=self.words,
            characters=self.characters,
            lines=self.lines,
        )


def batches(lines: Iterable[str]) -> Iterator[list[str]]:
    """The lines that are not blank, in lists of bounded size, with progress shown."""
    with working("Evaluating") as advance:
        batch, size = [], 0
        for line in filter(str.strip, lines):
            batch.append(line)
            size += len(line)
            if size >= _BATCH_CHARACTERS:
                yield batch
                advance(size)
                batch, size = [], 0
        if batch:
            yield batch


def measure_all(encoders: Sequence[Encoder], lines: Iterable[str]) -> list[Metrics]:
    """Each tokenizer on the same text, which is read once."""
    tallies = [Tally(encoder) for encoder in encoders]
    for batch in batches(lines):
        for tally in tallies:
            tally.add(batch)
    return [tally.metrics() for tally in tallies]


def measure(files: Mapping[str, bytes], lines: Iterable[str]) -> Metrics:
    return measure_all([encoder_in(files)], lines)[0]
