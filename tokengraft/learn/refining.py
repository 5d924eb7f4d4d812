"""Improving on greedy BPE: a better order of merges, and no id for a step that the others can do without."""

from collections import Counter
from collections.abc import Mapping
from itertools import accumulate

import numpy as np

from tokengraft.learn.trials import PROHIBITIVE, Change, Trials
from tokengraft.progress import working

_LONG_WORD = 8  # tokens, on average. In longer words more merges conflict, and a second round of reordering pays
_PRUNING_ROUNDS = 4
_WORK_PER_ROUND = 3.5  # a round may encode the text this many times over
_RANK_STEP = 0.125  # exact in float32 at any rank that a vocabulary can have


def _conflict(word: str, sizes: list[int], scores: Mapping[str, float]) -> tuple[str, ...] | None:
    """The first merge that crosses a cut of the shortest spelling, then the merges that would have forestalled it."""
    cuts, parts = set(accumulate(sizes)), list(word)
    wrong: tuple[str, int, int] | None = None
    steps: list[tuple[str, int, int]] = []
    while True:
        best, middle = None, 0
        for i in range(len(parts) - 1):
            middle += len(parts[i])
            score = scores.get(parts[i] + parts[i + 1])
            if score is not None and (best is None or score > best[0]) and not (wrong and middle in cuts):
                best = score, i, middle
        if best is None:
            return None
        _, i, middle = best
        step = piece, start, end = parts[i] + parts[i + 1], middle - len(parts[i]), middle + len(parts[i + 1])
        if middle in cuts:
            wrong = step
            continue
        if wrong:
            steps.append(step)
            if start < wrong[2] and end > wrong[1]:
                return wrong[0], *(made for made, left, right in steps if left >= start and right <= end)
        parts[i : i + 2] = [piece]


def _reorder(trials: Trials) -> None:
    """Where one merge spoils a shorter spelling, try its rivals before it, and it after them."""
    scores = trials.scores
    votes: Counter[tuple[str, ...]] = Counter()
    for word, sizes, count in trials.suboptimal():
        if conflict := _conflict(word, sizes, scores):
            votes[conflict] += count
    worth: list[tuple[float, int, dict[str, float]]] = []
    for (wrong, *rivals), vote in votes.items():
        if late := [piece for piece in rivals if scores[piece] <= scores[wrong]]:
            raised = {piece: scores[wrong] + _RANK_STEP * (len(late) - place) for place, piece in enumerate(late)}
            for change in (raised, {wrong: min(scores[piece] for piece in late) - _RANK_STEP}):
                work = sum(len(trials.containing[piece]) for piece in change)
                worth.append((vote / work, work, change))
    worth.sort(key=lambda entry: -entry[0])
    affordable = np.searchsorted(np.cumsum([work for _, work, _ in worth]), _WORK_PER_ROUND * len(trials.words))
    # Ties would leave the order to chance, so no two changes give the same score.
    taken = set(scores.values())
    changes = [{piece: _distinct(score, taken) for piece, score in change.items()} for *_, change in worth[:affordable]]
    trials.attempt(changes, lambda _, added: added < 0)


def _distinct(score: float, taken: set[float]) -> float:
    while score in taken:
        score = float(np.nextafter(np.float32(score), np.float32(np.inf)))
    taken.add(score)
    return score


def _prune(trials: Trials, slots: int, priors: Mapping[str, int]) -> None:
    """Drop the pieces whose loss costs least. Each drop changes the others' cost, so they go a few at a time."""
    # Of equals, the latest merge goes first.
    costs: dict[str, float] = {piece: uses + priors[piece] for piece, uses in reversed(trials.usage().items())}

    def cheapest(count: int) -> list[str]:
        return sorted(costs, key=costs.__getitem__)[:count]

    def measure(change: Change, added: int) -> bool:
        costs.update({piece: added + priors[piece] for piece in change})
        return False

    def drop(change: Change, added: int) -> bool:
        measure(change, added)
        if max(map(costs.__getitem__, change)) > limit or len(trials.scores) <= slots:
            return False
        for piece in change:
            del costs[piece]
            # What was built only on the way to this piece may be spare now.
            for part in {piece[i:j] for i in range(len(piece)) for j in range(i + 2, len(piece) + 1)}:
                if costs.get(part, 0) > PROHIBITIVE // 2:
                    costs[part] = 0
        return True

    for _ in range(_PRUNING_ROUNDS):
        if (excess := len(trials.scores) - slots) <= 0 or not costs:
            return
        trials.attempt(({piece: None} for piece in cheapest(3 * excess)), measure)
        limit = min(costs[cheapest(excess)[-1]], PROHIBITIVE // 2)
        trials.attempt(({piece: None} for piece in cheapest(excess)), drop)


def refine(words: Mapping[str, int], pieces: Mapping[str, int], slots: int) -> dict[str, float]:
    """Scores for about `slots` of the pieces, given in merge order with their priors, and spelled in base tokens."""
    trials = Trials(words, {piece: -float(rank) for rank, piece in enumerate(pieces, 1)})
    rounds = 2 if sum(map(len, words)) > _LONG_WORD * len(words) else 1
    with working("Refining the merges") as advance:
        for round_ in range(2 * rounds):
            # In a good order more pieces have a second way to be built, which makes the first one's steps spare.
            if round_ == rounds:
                _prune(trials, slots, pieces)
            _reorder(trials)
            advance(0)
    return trials.scores
