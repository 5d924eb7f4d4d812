"""Improving on greedy BPE by a better order of its merges."""

from collections import Counter
from collections.abc import Iterable, Mapping
from itertools import accumulate

import numpy as np

from tokengraft.adapt.learn.trials import Trials
from tokengraft.progress import working

_LONG_WORD = 8  # tokens, on average. In longer words more merges conflict, and more rounds pay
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
    trials.attempt(changes)


def _distinct(score: float, taken: set[float]) -> float:
    while score in taken:
        score = float(np.nextafter(np.float32(score), np.float32(np.inf)))
    taken.add(score)
    return score


def refine(words: Mapping[str, int], pieces: Iterable[str]) -> dict[str, float]:
    """Scores for the pieces, which are given in merge order and spelled in base tokens."""
    trials = Trials(words, {piece: -float(rank) for rank, piece in enumerate(pieces, 1)})
    rounds = 4 if sum(map(len, words)) > _LONG_WORD * len(words) else 2
    with working("Reordering the merges") as advance:
        for _ in range(rounds):
            _reorder(trials)
            advance(0)
    return trials.scores
