"""New pieces for a BPE vocabulary. Each ranks below all before it, so it only ever joins what those leave."""

from collections.abc import Iterable, Mapping
from itertools import islice, pairwise

from tokengraft.adapt.learn.characters import character_gains, with_characters
from tokengraft.adapt.learn.constraints import PieceConstraints
from tokengraft.adapt.learn.greedy import Encoded, Merge, greedy_merges
from tokengraft.adapt.learn.pre_tokens import PreTokenCounts
from tokengraft.adapt.learn.refining import refine
from tokengraft.adapt.learn.trials import as_letter, as_words
from tokengraft.vocab.merging import Merger, with_merge_tree
from tokengraft.vocab.vocabulary import Scored, Vocabulary

DISPLACES = False  # the base's pieces still form, as parts of the new ones
_TOKENS_PER_SLOT = 150  # of distinct words, to refine on: more gave nothing


def _scored(merger: Merger, pieces: Iterable[str]) -> list[Scored]:
    return [Scored(piece, merger.added[piece]) for piece in pieces]


def _build(
    vocabulary: Vocabulary, merger: Merger, piece: str, constraints: PieceConstraints, ranks: Mapping[str, int]
) -> None:
    """Add a piece with the characters and steps that lead to it, preferring steps that `ranks` lists early."""
    letters = [char for char in dict.fromkeys(piece) if char not in vocabulary.ids and char not in merger.added]
    if piece in vocabulary.ids or piece in merger.added or not all(map(constraints.allows, [piece, *letters])):
        return
    before = len(merger.added)
    for char in letters:
        merger.add(char)
    while len(parts := merger.split(piece)) > 1:
        joins = [left + right for left, right in pairwise(parts) if constraints.allows_merge(left, right)]
        joins = [join for join in joins if join not in vocabulary.ids]
        if not joins:
            while len(merger.added) > before:
                merger.added.popitem()
            return
        merger.add(min(joins, key=lambda join: ranks.get(join, len(ranks))))


def adopt(vocabulary: Vocabulary, pieces: list[str], slots: int, constraints: PieceConstraints) -> list[Scored]:
    """As many of these as fit, in order, each with what it is built from."""
    merger, ranks = vocabulary.merger(), {piece: rank for rank, piece in enumerate(pieces)}
    for piece in pieces:
        if len(merger.added) >= slots:
            break
        _build(vocabulary, merger, piece, constraints, ranks)
    return _scored(merger, islice(merger.added, slots))


def _ranked(characters: Mapping[str, int], merges: list[Merge], slots: int) -> list[str]:
    """The characters and joins that save most, each after its parts."""
    # A merge saves one token each time that it happens, also where a later merge swallows it.
    gains = {**characters, **{merge.piece: merge.saving for merge in merges}}
    parts: dict[str, tuple[str, ...]] = {merge.piece: (merge.left, merge.right) for merge in merges}
    if characters:  # the base can have a piece without having all of its characters
        halves = {half for pair in parts.values() for half in pair}
        parts |= {half: tuple(half) for half in halves if len(half) > 1 and half not in parts}
    best = sorted((piece for piece in gains if gains[piece] > 0), key=lambda piece: -gains[piece])
    return [piece for piece in with_merge_tree(best, parts) if piece in gains][:slots]


def _reordered(alphabet: Vocabulary, encoded: Encoded, merges: list[Merge], chosen: set[str]) -> list[str]:
    """The chosen joins, in the order in which they are to merge."""
    spelling: dict[str, str] = {}  # each join in the alphabet's tokens, one letter for each
    for merge in merges:
        spelling[merge.piece] = "".join(spelling.get(half) or as_letter(alphabet.ids[half]) for half in merge[:2])
    joins = {spelled: piece for piece, spelled in spelling.items() if piece in chosen}
    if not joins:
        return []
    scores = refine(as_words(encoded, joins, _TOKENS_PER_SLOT * len(chosen) + 100_000), joins)
    return [joins[spelled] for spelled in sorted(scores, key=lambda spelled: -scores[spelled])]


def learn(
    vocabulary: Vocabulary, pre_tokens: PreTokenCounts, slots: int, constraints: PieceConstraints
) -> list[Scored]:
    """The pieces that save most on the pre-tokens, best first, and none before a piece that it is built from."""
    characters = character_gains(vocabulary, pre_tokens, constraints)
    alphabet = with_characters(vocabulary, characters)
    encoded = Encoded.of(alphabet, pre_tokens)

    def allows(left: str, right: str) -> bool:
        return left + right not in alphabet.ids and constraints.allows_merge(left, right)

    merges = greedy_merges(alphabet.pieces, encoded, slots, allows)
    ranked = _ranked(characters, merges, slots)
    merger = vocabulary.merger()
    for piece in [*filter(characters.__contains__, ranked), *_reordered(alphabet, encoded, merges, set(ranked))]:
        merger.add(piece)
    trees = merger.trees(ranked)
    whole = (piece for piece in with_merge_tree(filter(trees.__contains__, ranked), trees) if piece in merger.added)
    return _scored(merger, whole)
