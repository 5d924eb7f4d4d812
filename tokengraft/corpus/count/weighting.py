"""A source's weight: its words count as if it were given that many times."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import zip_longest

import numpy as np

from tokengraft.corpus.batch import Batch


def scaled(batches: Iterable[Batch], numerator: int, denominator: int) -> Iterator[Batch]:
    """Counts times a fraction. What is rounded off is carried to the next word, so rare words are thinned evenly."""
    whole, part = divmod(numerator, denominator)
    carried = 0
    for batch in filter(None, batches):
        passed = carried + np.cumsum(batch.counts * part)
        counts = batch.counts * whole + np.diff(passed // denominator, prepend=0)
        carried = int(passed[-1]) % denominator
        yield Batch(batch.words, counts)[counts != 0]


def weighted(counts: Sequence[Iterable[Batch]], weight: float) -> Iterator[list[Batch]]:
    """Sorted words and their spacing, side by side. Being sorted makes the rounding independent of sharding."""
    each = (scaled(batches, round(weight * 1000), 1000) for batches in counts)
    return map(list, zip_longest(*each, fillvalue=Batch.of({})))
