"""Deciding which new piece goes to which id."""

from bisect import bisect_left, bisect_right
from collections.abc import Collection, Iterable, Sequence

from tokengraft.adapt.learn.overlaps import find_overlaps, words_containing
from tokengraft.adapt.learn.pre_tokens import WEIGHT, PreTokenCounts
from tokengraft.adapt.learn.trained import Overlaps, TrainedPieces
from tokengraft.errors import TokengraftError
from tokengraft.progress import working
from tokengraft.vocab.merging import Merger, with_merge_tree
from tokengraft.vocab.slots import Slots, no_slots_error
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
    base: Vocabulary, learnt: TrainedPieces, count: int, ids: set[int], previous: Vocabulary | None, keep: Sequence[str]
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


def place(
    base: Vocabulary,
    learnt: TrainedPieces,
    *,
    grow: int = 0,
    limit: int | None = None,
    previous: Vocabulary | None = None,
    keep: Sequence[str] = (),
) -> tuple[dict[int, Scored], int]:
    """The new piece for each changed id, and how many ids were on offer.

    A piece that `previous` had keeps its id wherever that id may still be reused.
    """
    metadata, size = learnt.metadata, len(base.pieces)
    slots = Slots(base, metadata.replaced, metadata.usage)
    pieces = learnt.pieces[: min(limit or len(learnt.pieces), metadata.wanted or len(learnt.pieces))]
    names = [piece for piece, _ in pieces]
    # Only where the scripts overlap can a new piece be built from an evictable one.
    overlap = set(metadata.targets) & set(metadata.replaced)
    merge_tree = base.extended(pieces).merge_tree(names) if overlap else {}

    def free_ids(count: int) -> list[int]:
        return slots.free([*(base.pieces[i] for i in metadata.needed), *with_merge_tree(names[:count], merge_tree)])

    count = len(pieces)
    if count > len(free_ids(count)) + grow:
        # The more pieces, the fewer free ids, so bisect for the most that fit.
        low = 0
        while count - low > 1:
            middle = (low + count) // 2
            low, count = (middle, count) if middle <= len(free_ids(middle)) + grow else (low, middle)
        count = low
    if not count:
        raise no_slots_error(base, metadata.replaced)
    if count < metadata.required:
        raise TokengraftError(
            f"The added terms need {metadata.required:,} ids, but there are {count:,}. Free more, or use --grow."
        )
    pieces, free = pieces[:count], free_ids(count)
    offered = len(free) + grow

    earlier = {scored: i for scored in pieces if previous and (i := previous.ids.get(scored.piece)) is not None}
    ids = _choose_ids(slots, free, count, earlier.values(), range(size, size + grow))
    if base.ranks_by_id:
        # An id that stays unfilled keeps its piece, which the others must then be placed around.
        while len(changes := place_by_rank(base, learnt, count, ids, previous, keep)) < len(ids):
            ids = _choose_ids(slots, free, len(changes), earlier.values(), range(size, size + grow))
        if not changes or set(names[: metadata.required]) - {piece for piece, _ in changes.values()}:
            raise TokengraftError(
                "In this base an id is also a merge rank, and the freed ids would merge the new pieces too early. "
                "Use --grow without --replacement-languages."
            )
        return changes, offered
    changes = {i: scored for scored, i in earlier.items() if i in ids}
    rest = sorted(set(pieces) - set(changes.values()), key=lambda scored: (-scored.score, scored.piece))
    return changes | dict(zip(sorted(ids - changes.keys()), rest, strict=True)), offered


def _choose_ids(slots: Slots, free: list[int], count: int, held: Iterable[int], appendable: range) -> set[int]:
    """`count` ids: those held by surviving pieces where possible, then free ones in order, and last appended ones."""
    held = set(held)
    end = max((i + 1 for i in held if i in appendable), default=appendable.start)
    ids = slots.with_dependents(held.intersection(free)) | set(range(appendable.start, end))
    if len(ids) > count:  # too few pieces are left to fill the gaps between the survivors
        ids = set()
    for i in [*free, *appendable]:
        if len(ids) == count:
            break
        ids.add(i)
    return ids
