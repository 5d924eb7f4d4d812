"""Placing pieces where an id is also a merge rank, as in tiktoken.

A new piece in a low id merges before most of the base's, so it can block the way to another piece or change the keep
text. The ids are therefore filled in order, and each piece is tried on all that contains it.
"""

from collections import deque
from collections.abc import Collection, Mapping, Sequence

from tokengraft.learn.trials import words_containing
from tokengraft.progress import working
from tokengraft.vocab.merging import Merger
from tokengraft.vocab.vocabulary import Scored, Vocabulary

_RETRIES = 30  # how often, in all, the pieces that did not fit are tried again


class _Ranks:
    def __init__(self, base: Vocabulary, freed: Collection[int], candidates: list[str], keep: Sequence[str]) -> None:
        self._scores = {piece: -i for i, piece in enumerate(base.pieces) if base.ordinary[i] and i not in freed}
        self._split = Merger(lambda left, right: self._scores.get(left + right), 0).split
        prefix = " " * base.habits.dummy_prefix
        self._keep = {part for line in base.normalize(keep) for part in base.pre_tokens(prefix + line)}
        self._texts = [*self._scores, *candidates, *self._keep]
        self._containing = words_containing(candidates, self._texts)

    def __contains__(self, piece: str) -> bool:
        return piece in self._scores

    def add(self, piece: str, i: int) -> bool:
        """Give the piece this rank, unless it would not be built, or would change how a piece or kept text is cut."""
        if len(self._split(piece)) != 2:
            return False
        texts = (self._texts[at] for at in self._containing[piece].tolist())
        before = {text: self._split(text) for text in texts if text in self._scores or text in self._keep}
        self._scores[piece] = -i
        for text, parts in before.items():
            if (len(parts) == 1 or text in self._keep) and self._split(text) != parts:
                del self._scores[piece]
                return False
        return True


def place_by_rank(
    base: Vocabulary,
    pieces: Sequence[Scored],
    spare: Sequence[Scored],
    ids: set[int],
    held: Mapping[int, str],
    keep: Sequence[str],
) -> dict[int, Scored]:
    """A piece for as many of the ids as possible, in the order of their merges. `held` has first claim on an id."""
    names = [piece for piece, _ in [*sorted(pieces, key=lambda scored: -scored.score), *spare]]
    ranks = _Ranks(base, ids, names, keep)
    claims = {piece: i for i, piece in held.items() if i in ids}
    queue, waiting, reserve = deque(names[: len(pieces)]), list[str](), deque(names[len(pieces) :])
    changes: dict[int, Scored] = {}

    def first_that_fits(candidates: deque[str], i: int) -> str | None:
        while candidates:
            if (piece := candidates.popleft()) not in ranks:
                if claims.get(piece, i) <= i and ranks.add(piece, i):
                    return piece
                waiting.append(piece)
        return None

    with working("Ranking pieces", len(ids)) as advance:
        for number, i in enumerate(sorted(ids)):
            found = held[i] if i in held and held[i] not in ranks and ranks.add(held[i], i) else None
            if not queue or number % (len(ids) // _RETRIES + 1) == 0:
                queue.extendleft(reversed(waiting))
                waiting.clear()
            if found := found or first_that_fits(queue, i) or first_that_fits(reserve, i):
                changes[i] = Scored(found, -i)
            advance(1)
    return changes
