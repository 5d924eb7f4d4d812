"""New pieces for a BPE vocabulary. Each ranks below all before it, so it only ever joins what those leave."""

import math
from collections.abc import Iterable, Mapping
from itertools import islice, pairwise

from tokengraft.learn.characters import character_gains
from tokengraft.learn.proposals import as_letter, propose, stretches
from tokengraft.learn.refining import refine
from tokengraft.learn.rules import Rules
from tokengraft.learn.runs import Runs
from tokengraft.vocab.merging import Merger, with_ingredients
from tokengraft.vocab.vocabulary import Scored, Vocabulary

DISPLACES = False  # the base's pieces still form, as parts of the new ones
_MAX_ROUNDS = 5
_CHARACTERS_PER_SLOT = 150  # of distinct words, to refine on: more gave nothing
_SURPLUS = 1.12  # how many more pieces than slots go into refining


def _scored(merger: Merger, pieces: Iterable[str]) -> list[Scored]:
    return [Scored(piece, merger.added[piece]) for piece in pieces]


def _build(vocabulary: Vocabulary, merger: Merger, piece: str, rules: Rules, ranks: Mapping[str, int]) -> None:
    """Add a piece with the characters and steps that lead to it, preferring steps that `ranks` lists early."""
    letters = [char for char in dict.fromkeys(piece) if char not in vocabulary.ids and char not in merger.added]
    if piece in vocabulary.ids or piece in merger.added or not all(map(rules.allows, [piece, *letters])):
        return
    before = len(merger.added)
    for char in letters:
        merger.add(char)
    while len(parts := merger.split(piece)) > 1:
        joins = [left + right for left, right in pairwise(parts)]
        joins = [join for join in joins if join not in vocabulary.ids and rules.allows(join)]
        if not joins:
            while len(merger.added) > before:
                merger.added.popitem()
            return
        merger.add(min(joins, key=lambda join: ranks.get(join, len(ranks))))


def adopt(vocabulary: Vocabulary, pieces: list[str], slots: int, rules: Rules) -> list[Scored]:
    """As many of these as fit, in order, each with what it is built from."""
    merger, ranks = vocabulary.merger(), {piece: rank for rank, piece in enumerate(pieces)}
    for piece in pieces:
        if len(merger.added) >= slots:
            break
        _build(vocabulary, merger, piece, rules, ranks)
    return _scored(merger, islice(merger.added, slots))


def learn(vocabulary: Vocabulary, runs: Runs, slots: int, rules: Rules) -> list[Scored]:
    """The pieces that save most on the runs, best first, and none before a piece that it is built from."""
    merger = vocabulary.merger()
    characters = character_gains(vocabulary, runs, slots)
    for piece in characters:
        _build(vocabulary, merger, piece, rules, {})
    enough = len(merger.added) + round(slots * _SURPLUS)
    for round_ in range(_MAX_ROUNDS):
        # The trainer cannot span a refused join. Once a neighbour has grown, a later round can.
        spare = slots // 16 + 16 if len(merger.added) < enough or (rules.keep and round_ < 3) else 0
        if not spare:
            break
        before = len(merger.added)
        extended = vocabulary.extended(_scored(merger, merger.added))
        for piece in propose(extended, runs, max(0, enough - before) + spare, rules):
            if piece not in vocabulary.ids and len(merger.split(piece)) == 2 and rules.allows(piece):
                merger.add(piece)
        if len(merger.added) == before:
            break

    # A merge saves one token each time that it happens, also where a later merge swallows it.
    pool, halves = list(merger.added), merger.trees(merger.added)
    usage = runs.usage(vocabulary.extended(_scored(merger, pool)))[len(vocabulary.pieces) :]
    gains: dict[str, float] = dict(zip(pool, usage.tolist(), strict=True))
    for piece in reversed(pool):
        for half in halves[piece]:
            if half in gains:
                gains[half] += gains[piece]
    gains |= {piece: gain for piece, gain in characters.items() if piece in gains}
    best = sorted((piece for piece in pool if gains[piece] > 0), key=lambda piece: -gains[piece])
    ranked = [piece for piece in with_ingredients(best, halves) if piece in gains]
    # Characters do not take part in refining: they keep the ids that they have won here.
    letters = {piece for piece in ranked[:slots] if len(piece) == 1}
    late = {piece for piece in ranked[slots:] if len(piece) == 1}
    ranked = [piece for piece in ranked if late.isdisjoint(piece)][: round(slots * _SURPLUS)]
    chosen = set(ranked) - letters
    joins = [piece for piece in pool if piece in chosen]
    pinned = [piece for piece in joins if gains[piece] == math.inf]
    alphabet = vocabulary.extended(_scored(merger, [piece for piece in pool if piece in letters]))
    order = _refined(alphabet, runs, joins, halves, slots - len(letters), pinned) if joins else []

    merger = vocabulary.merger()
    for piece in [*alphabet.pieces[len(vocabulary.pieces) :], *order]:
        merger.add(piece)
    ranked = [piece for piece in ranked if piece in merger.added]
    whole = (piece for piece in with_ingredients(ranked, merger.trees(ranked)) if piece in merger.added)
    return _scored(merger, islice(whole, slots))


def _refined(
    alphabet: Vocabulary,
    runs: Runs,
    joins: list[str],
    halves: Mapping[str, tuple[str, ...]],
    slots: int,
    pinned: list[str],
) -> list[str]:
    """The joins that earn a slot, in their best merge order."""

    def spelled(piece: str) -> str:
        return as_letter(alphabet.ids[piece]) if piece in alphabet.ids else "".join(map(spelled, halves[piece]))

    pieces = {spelled(piece): piece for piece in joins}
    inner = {pair for piece in pieces for pair in pairwise(piece)}
    runs = runs.thinned(_CHARACTERS_PER_SLOT * slots + 100_000)
    words = stretches(*alphabet.segment(runs.texts), runs.counts, lambda a, b: (as_letter(a), as_letter(b)) in inner)
    scores = refine(words, list(pieces), slots, set(map(spelled, pinned)))
    return [pieces[piece] for piece in sorted(scores, key=lambda piece: -scores[piece])]
