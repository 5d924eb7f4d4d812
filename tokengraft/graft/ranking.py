"""Placing pieces where an id is also a merge rank, as in tiktoken.

A new piece in a low id merges before most of the base's, so it can block the way to another piece or change the keep
text. The low ids therefore go to the pieces that disturb least, and each piece is tried on all that contains it.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Collection, Sequence

from tokengraft.learn.learnt import Learnt, Overlaps
from tokengraft.learn.overlaps import find_overlaps
from tokengraft.learn.pre_tokens import WEIGHT, PreTokenCounts
from tokengraft.learn.trials import words_containing
from tokengraft.progress import working
from tokengraft.vocab.merging import Merger
from tokengraft.vocab.vocabulary import Scored, Vocabulary


class _Ranks:
    def __init__(self, base: Vocabulary, freed: Collection[int], candidates: list[str], keep: Sequence[str]) -> None:
        self._scores = {piece: -i for i, piece in enumerate(base.pieces) if base.ordinary[i] and i not in freed}
        self._split = Merger(lambda left, right: self._scores.get(left + right), 0).split
        prefix = " " if base.habits.dummy_prefix else ""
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


def _wanted_ids(pieces: list[Scored], ids: list[int], overlaps: Overlaps) -> dict[str, int]:
    """The ids before the overlapped tokens go to the pieces that overlap least, the rest in the order of learning."""
    scores = dict(pieces)
    # Of equals the longest and rarest go first, as they also disturb the other new pieces least.
    by_harm = sorted(scores, key=lambda piece: (overlaps.counts.get(piece, 0), -len(piece), scores[piece]))
    early = bisect_left(ids, overlaps.last_id)
    late = sorted(by_harm[early:], key=lambda piece: -scores[piece])
    return dict(zip([*by_harm[:early], *late], ids, strict=False))


def place_by_rank(
    base: Vocabulary, learnt: Learnt, count: int, ids: set[int], previous: Vocabulary | None, keep: Sequence[str]
) -> dict[int, Scored]:
    """A piece for as many of the ids as possible. Those after the first `count` stand in for any that fit no id.

    A piece that `previous` has in one of the ids gets that one or none, since its row is trained.
    """
    names = [piece for piece, _ in learnt.pieces]
    held = {piece: i for piece in names if previous and (i := previous.ids.get(piece, -1)) in ids}
    free = sorted(ids - {held[piece] for piece in names[:count] if piece in held})
    # A model that was trained elsewhere brings no corpus, so its pieces serve as one.
    overlaps = learnt.metadata.overlaps or find_overlaps(
        base, names, PreTokenCounts.of(dict.fromkeys(names, WEIGHT)), base.ids
    )
    wanted = _wanted_ids([scored for scored in learnt.pieces[:count] if scored.piece not in held], free, overlaps)
    ranks, changes = _Ranks(base, ids, names, keep), dict[int, Scored]()

    def place(piece: str) -> None:
        if piece in held:
            choices = [held[piece]]
        else:
            at = bisect_left(free, wanted.get(piece, 0))
            choices = [*free[at : at + 1], *free[-1:]]
        for i in dict.fromkeys(choices):
            if piece not in ranks and i not in changes and ranks.add(piece, i):
                changes[i] = Scored(piece, -i)
                del free[bisect_left(free, i) : bisect_right(free, i)]
                advance(1)

    with working("Ranking pieces", len(ids)) as advance:
        # What does not fit at first may do so once another piece gives it a second way to be built.
        for piece in names[:count] * 2:
            place(piece)
        free = sorted(ids - changes.keys())
        for piece in names[: learnt.metadata.required]:  # an added term must have an id, if need be another
            held.pop(piece, None)
        for piece in names:
            place(piece)
    return changes
