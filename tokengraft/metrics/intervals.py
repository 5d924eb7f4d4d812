"""A score of two models on the same cases, with its interval."""

import math

import numpy as np
from numpy.typing import ArrayLike

from tokengraft.metrics.models import Z_95, Score

_RESAMPLES = 2000


def paired(base: ArrayLike, result: ArrayLike, sizes: ArrayLike | None = None) -> Score:
    """Both totals for each unit of size. The interval comes from resampling the cases, the same for both."""
    was, now = np.asarray(base, float), np.asarray(result, float)
    weights, count = np.ones_like(was) if sizes is None else np.asarray(sizes, float), len(was)
    before, after = (float(values.sum() / max(weights.sum(), 1)) for values in (was, now))
    drawn = np.random.default_rng(0).integers(count, size=(_RESAMPLES, count))
    resampled = before + (now - was)[drawn].sum(1) / np.maximum(weights[drawn].sum(1), 1)
    # Resampling a few cases understates their spread, as the normal distribution does beside Student's.
    freedom = max(1, count - 1)
    widening = (1 + 2.5 / freedom / Z_95) * math.sqrt(count / freedom)
    low, high = (after + widening * (float(end) - after) for end in np.quantile(resampled, [0.025, 0.975]))
    if sizes is None:  # each case then scores at most 1
        high = min(high, 1.0)
    low = max(low, min(after, 0.0))
    return Score(base=round(before, 4), result=round(after, 4), low=round(low, 4), high=round(high, 4), lines=count)
