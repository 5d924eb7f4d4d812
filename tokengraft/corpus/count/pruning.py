"""Bringing an inventory under the cap on distinct words."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Iterable, Iterator

import numpy as np

from tokengraft.corpus.batch import Batch, Ints

# Long runs would fill memory well before the cap on their number.
BYTES_A_WORD = 64
_LEAST_BYTES = 2_000_000 * BYTES_A_WORD


class Histogram:
    """For each count that occurs: how many words have it (row 0 of `amounts`), and their bytes (row 1)."""

    def __init__(self, batches: Iterable[Batch]) -> None:
        words: Counter[int] = Counter()
        sizes: Counter[int] = Counter()
        for batch in batches:
            counts, which = np.unique(batch.counts, return_inverse=True)
            words.update(dict(zip(counts.tolist(), np.bincount(which).tolist(), strict=True)))
            sizes.update(dict(zip(counts.tolist(), np.bincount(which, batch.sizes).tolist(), strict=True)))
        self.counts = np.array(list(words), np.int64)
        self.amounts = np.array([list(words.values()), list(sizes.values())], np.int64)
        self.total = self.amounts.sum(axis=1)


def _room(cap: int) -> Ints:
    return np.array([cap, max(cap * BYTES_A_WORD, _LEAST_BYTES)])


def fits(words: Histogram, runs: Histogram, cap: int) -> bool:
    return bool((words.total + runs.total <= _room(cap)).all())


def threshold(words: Histogram, runs: Histogram, cap: int) -> tuple[int, float]:
    """The lowest count at which all can stay, and the share that there is room for of the words just below it."""

    def spare(least: int) -> Ints:
        thinned = (runs.amounts * np.minimum(runs.counts, least)).sum(axis=1) // least
        return _room(cap) - words.amounts[:, words.counts >= least].sum(axis=1) - thinned

    least = 1 + bisect_left(range(1, 1 << 60), True, key=lambda least: bool((spare(least) >= 0).all()))
    tied = words.amounts[:, words.counts == least - 1].sum(axis=1)
    return least, float(min(1, *(spare(least) / np.maximum(tied, 1))))


def prune_words(batches: Iterable[Batch], least: int, share: float) -> Iterator[Batch]:
    """Words seen at least so often, and evenly spaced ones of those that just miss, lest all be lost in a tie."""
    seen = 0
    for batch in batches:
        tied = batch.counts == least - 1
        rank = seen + np.cumsum(tied)
        yield batch[(batch.counts >= least) | (np.floor(rank * share) > np.floor((rank - tied) * share))]
        seen += int(tied.sum())


def subsample_runs(batches: Iterable[Batch], least: int) -> Iterator[Batch]:
    """Nearly every unspaced run is rare, so rare ones are sampled, and each survivor is counted for the others."""
    seen = 0
    for batch in batches:
        rare = np.where(batch.counts < least, batch.counts, 0)
        passed = seen + np.cumsum(rare)
        counts = np.where(rare, (passed // least - (passed - rare) // least) * least, batch.counts)
        yield Batch(batch.words, counts)[counts > 0]
        seen += int(rare.sum())
