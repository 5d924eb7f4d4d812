"""Which unseen pieces further text of the keep text's kind is likeliest to need.

The base's own scores favour its largest languages. Rare pieces are a better guide: one that Finnish text used once
looks like those that more Finnish would use. So a logistic regression learns to tell the rarest seen pieces from the
unseen ones. The unseen ones that it takes for seen come first.
"""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
_RARE_SHARE = 0.4
_SMOOTHING = 8
_RIDGE = 5.0


def _spelling_scores(texts: Sequence[str], groups: Sequence[Floats]) -> list[Floats]:
    """Each text's log probability under a character trigram model of each group, with its own trigrams left out."""
    points = np.frombuffer("".join(f"\1\1{text}" for text in texts).encode("utf-32-le"), np.uint32).astype(np.int64)
    lengths = np.array([len(text) for text in texts])
    owner = np.repeat(np.arange(len(texts)), lengths)
    at = np.arange(len(owner)) + 2 * (owner + 1)
    context = np.zeros(len(at), np.int64)
    chances = [np.full(len(at), 1e-3) for _ in groups]
    for back in range(3):
        context = context << 21 | points[at - back] if back else context
        grams, contexts = (np.unique(keys, return_inverse=True)[1] for keys in (context << 21 | points[at], context))
        for n, members in enumerate(groups):
            own = members[owner]
            found, tried = (np.bincount(keys, own)[keys] - own for keys in (grams, contexts))
            chances[n] = (found + _SMOOTHING * chances[n]) / (tried + _SMOOTHING)
    return [np.bincount(owner, np.log(chance), len(texts)).astype(np.float64) for chance in chances]


def _fit(features: Floats, labels: Floats, prior: Floats) -> Floats:
    """Newton's method. With little text, the weights stay near the prior."""
    weights = np.zeros(len(prior))
    for _ in range(25):
        chances = 1 / (1 + np.exp(-np.clip(features @ weights, -30, 30)))
        slope = features.T @ (labels - chances) - _RIDGE * (weights - prior)
        curvature = (features.T * (chances * (1 - chances))) @ features + _RIDGE * np.eye(len(prior))
        weights += (step := np.linalg.solve(curvature, slope))
        if np.abs(step).max() < 1e-4:
            break
    return weights.round(2)  # so that another machine's rounding gives the same order


def by_likelihood(
    by_frequency: Sequence[int], texts: Mapping[int, str], counts: Mapping[int, int], in_scripts: Collection[int]
) -> list[int]:
    """The ids in `by_frequency`, which is the base's own order, likeliest first."""
    uses = np.array([counts.get(i, 0) for i in by_frequency])
    if not uses.any():
        return list(by_frequency)
    spelt, seen = [texts[i] for i in by_frequency], uses > 0
    native = np.array([i in in_scripts for i in by_frequency])
    like_seen, like_any = _spelling_scores(spelt, [seen.astype(np.float64), (native | seen).astype(np.float64)])
    stems = [text.strip().lower() for text in spelt]
    seen_stems = Counter(stem for stem, is_seen in zip(stems, seen, strict=True) if is_seen)
    # Each with the weight to expect of it.
    evidence = [
        (np.log(np.arange(len(spelt)) + 10), -1.0),
        (np.clip(like_seen - like_any, -10, 10), 0.5),
        (np.array([seen_stems[stem] for stem in stems]) > seen, 1.0),  # seen in another case or place in the word
        (native, 3.0),
        (np.log([len(stem) + 1 for stem in stems]), 0.0),
        ([text.startswith(" ") for text in spelt], 0.0),
        ([text != text.lower() for text in spelt], 0.0),
        ([stem.isalpha() for stem in stems], 0.0),
    ]
    features = np.column_stack([np.asarray(values, np.float64) for values, _ in evidence])
    features = np.column_stack([features - features.mean(0), np.full(len(spelt), 10.0)])
    rare = uses <= np.quantile(uses[seen], _RARE_SHARE)
    weights = _fit(features[rare], seen[rare] * 1.0, np.array([*(prior for _, prior in evidence), 0.0]))
    return [by_frequency[n] for n in np.argsort(-(features @ weights).round(6), kind="stable")]
