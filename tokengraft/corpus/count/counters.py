"""Counters of words and of character pairs that merge, save and load."""

from collections import Counter
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, ClassVar, Self

from tokengraft.corpus.batch import Batch
from tokengraft.corpus.count.cutting import count_bigrams, frequent_bigrams, manageable
from tokengraft.corpus.countfile import FOLLOWS_CUT, Kind, read_counts, save_counts
from tokengraft.errors import TokengraftError
from tokengraft.settings.corpus import CountOptions
from tokengraft.storage.locations import accessing, filesystem

_DEFAULTS = CountOptions()


class _Counts(Counter[str]):
    _kind: ClassVar[Kind]

    @classmethod
    def _of(cls, batches: Iterable[Batch]) -> Self:
        counts = cls()
        for batch in batches:
            for word, count in batch.items():
                counts[word.removesuffix(FOLLOWS_CUT)] += count
        return counts

    def _batch(self) -> Batch:
        if any(FOLLOWS_CUT in word for word in self):
            raise TokengraftError("A word cannot hold a line break. Remove those that do from the counts.")
        return Batch.of({word: count for word, count in self.items() if word and count > 0})

    def merge(self, *others: Self) -> Self:
        """A new counter with the sum of the counts. `a + b` does the same."""
        merged = type(self)(self)
        for other in others:
            if getattr(other, "_kind", self._kind) != self._kind:
                raise TokengraftError(f"Counts of {self._kind} and of {other._kind} cannot be merged.")
            merged.update(other)
        return merged

    def __add__(self, other: Any) -> Self:  # type: ignore[override]
        return self.merge(other)

    def save(self, path: str | Path) -> None:
        """Write an Arrow file, whole or not at all, at a path or `s3://` URL. Equal counts give equal bytes."""
        save_counts(str(path), [self._batch().sorted()], self._kind)

    @classmethod
    def load(cls, path: str | Path) -> Self:
        fs, inner = filesystem(str(path))
        with accessing(str(path)), fs.open(inner, "rb") as file:
            return cls._of(batch for batch, *_ in read_counts(file, str(path), cls._kind))


class WordCounts(_Counts):
    """A `collections.Counter` of words. A saved one is accepted as training data."""

    _kind = "words"


class BigramCounts(_Counts):
    """A `collections.Counter` of the pairs of neighbouring characters within words."""

    _kind = "bigrams"

    @classmethod
    def from_words(cls, words: Mapping[str, int]) -> Self:
        return cls._of(map(count_bigrams, manageable(WordCounts(words)._batch())))

    def frequent(self, top: int = _DEFAULTS.top_bigrams, min_count: int = _DEFAULTS.min_bigram_count) -> frozenset[str]:
        """The `top` commonest pairs of those seen at least `min_count` times, for `PreTokenizer(bigrams=...)`."""
        return frequent_bigrams(self.items(), top, min_count)
