"""Deciding which new piece goes to which id."""

from collections.abc import Iterable, Sequence

from tokengraft.errors import TokengraftError
from tokengraft.graft.ranking import place_by_rank
from tokengraft.learn.learnt import Learnt
from tokengraft.vocab.merging import with_ingredients
from tokengraft.vocab.slots import Slots, no_slots_error
from tokengraft.vocab.vocabulary import Scored, Vocabulary


def place(
    base: Vocabulary,
    learnt: Learnt,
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
    ingredients = base.extended(pieces).ingredients(names) if overlap else {}

    def free_ids(count: int) -> list[int]:
        return slots.free([*(base.pieces[i] for i in metadata.needed), *with_ingredients(names[:count], ingredients)])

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
