"""New pieces for a WordPiece vocabulary, which needs neither steps nor scores: the longest match wins.

BPE proposes pieces, both from the base's tokens and from single characters. Those whose loss costs least
under longest-first matching are then dropped, a few at a time, since each drop changes the others' use.
"""

from collections import Counter
from itertools import compress, islice

import numpy as np

from tokengraft.adapt.learn.constraints import PieceConstraints
from tokengraft.adapt.learn.greedy import TokenRow, greedy_merges
from tokengraft.adapt.learn.overlaps import occurrences
from tokengraft.adapt.learn.pre_tokens import UNKNOWN_COST, PreTokenCounts, codes_of
from tokengraft.progress import working
from tokengraft.vocab.kinds.wordpiece import WordPieceVocabulary
from tokengraft.vocab.merging import with_merge_tree
from tokengraft.vocab.vocabulary import Ids, Scored

DISPLACES = True  # a new piece can take over from pieces of the base
_EXCESS_KEPT = 0.6


class _Lattice:
    """Every match of some pieces in the words. Both are written as texts, with a space where a word starts."""

    def __init__(self, pieces: list[str], words: list[str], counts: Ids) -> None:
        letters = codes_of("\n".join(words) + "\n")
        ends = np.flatnonzero(letters == ord("\n"))
        self._starts, self._counts = np.append(0, ends[:-1] + 1), counts
        self._matches = list(occurrences(pieces, letters))
        self._left = np.repeat(ends, np.diff(ends, prepend=-1)) - np.arange(len(letters))
        order = np.argsort(self._left.astype(np.uint16), kind="stable")
        self._by_distance = np.split(order, np.cumsum(np.bincount(self._left))[:-1])[1:]

    def gains(self, alive: Ids) -> Ids:
        """For each piece, the tokens that the words would take more without it."""
        piece, longest, second, tokens = (np.zeros(len(self._left), np.int32) for _ in range(4))
        for size, found, at in self._matches:
            found, at = found[alive[found] > 0], at[alive[found] > 0]
            second[at], longest[at], piece[at] = longest[at], size, found
        for at in self._by_distance:  # the tokens from here to the end of the word
            tokens[at] = 1 + tokens[at + longest[at]]
        gains, at, counts = np.zeros(len(alive)), self._starts, self._counts
        while len(at):
            gains += np.bincount(piece[at], counts * (1 + tokens[at + second[at]] - tokens[at]), len(alive))
            going = longest[at] > 0
            at = at + longest[at]
            going &= self._left[at] > 0
            at, counts = at[going], counts[going]
        return gains.astype(np.int64)


def _ranked(base: WordPieceVocabulary, best: list[str], slots: int, constraints: PieceConstraints) -> list[Scored]:
    """In order, each after its missing characters. First come those that a cut in a base piece could need."""
    best = [*filter(constraints.allows, map(base.spell, base.fragile)), *best]
    new = (piece for piece in with_merge_tree(best, base.merge_tree(best)) if piece not in base.ids)
    return [Scored(piece, base.lowest_score - rank) for rank, piece in enumerate(islice(new, slots), 1)]


def _can_spell(base: WordPieceVocabulary, piece: str, constraints: PieceConstraints) -> bool:
    return all(letter in base.ids or constraints.allows(letter) for letter in base.letters(piece))


def adopt(base: WordPieceVocabulary, pieces: list[str], slots: int, constraints: PieceConstraints) -> list[Scored]:
    """As many of these as fit, in order, each with its characters."""
    return _ranked(
        base,
        [piece for piece in pieces if constraints.allows(piece) and _can_spell(base, piece, constraints)],
        slots,
        constraints,
    )


def letter_gains(
    base: WordPieceVocabulary, pre_tokens: PreTokenCounts, constraints: PieceConstraints
) -> dict[str, int]:
    gains = Counter({base.spell(char): count for char, count in pre_tokens.characters.items()})
    for word, count in zip(pre_tokens.texts, pre_tokens.counts.tolist(), strict=True):
        gains[word[0]] += count
        gains[base.prefix + word[0]] -= count
    return {letter: gain * UNKNOWN_COST for letter, gain in gains.most_common() if gain and constraints.allows(letter)}


def _best_of_proposals(
    base: WordPieceVocabulary, pre_tokens: PreTokenCounts, slots: int, constraints: PieceConstraints, wanted: int
) -> list[Scored]:
    letters = letter_gains(base, pre_tokens, constraints)
    alphabet = base.extended(Scored(letter, 0) for letter in letters) if letters else base
    ids, lengths = pre_tokens.segmented(alphabet)
    readable = ids[np.cumsum(lengths) - 1] >= 0
    words, counts = [f" {word}" for word in compress(pre_tokens.texts, readable.tolist())], pre_tokens.counts[readable]
    if not words:
        return []

    def is_new(text: str) -> bool:
        return (
            (piece := base.spell(text)) not in alphabet.ids
            and constraints.allows(piece)
            and _can_spell(base, piece, constraints)
        )

    merges = greedy_merges(alphabet.texts, TokenRow.of(alphabet, pre_tokens), wanted, lambda left, right: True)
    codes = codes_of("\n".join(words) + "\n")
    present, numbers = np.unique(codes, return_inverse=True)
    numbers[codes == ord("\n")] = -1
    characters = TokenRow(numbers, np.repeat(counts, [len(word) + 1 for word in words]))
    spellable = set(map(chr, present.tolist())).issuperset
    old = [
        text for text, ordinary in zip(alphabet.texts, alphabet.ordinary, strict=True) if ordinary and spellable(text)
    ]
    merges += greedy_merges(
        list(map(chr, present.tolist())), characters, wanted + min(len(old), 2 * wanted), lambda left, right: True
    )
    new = list(filter(is_new, dict.fromkeys(merge.piece for merge in merges if merge.piece.strip())))

    lattice, alive = _Lattice(new + old, words, counts), np.ones(len(new) + len(old), np.int64)
    with working("Choosing pieces") as advance:
        while True:
            gains = lattice.gains(alive)[: len(new)]
            order = np.flatnonzero(alive[: len(new)])
            order = order[np.argsort(-gains[order], kind="stable")]
            # A missing character keeps its id as long as it is worth more than the last piece.
            last = gains[order[min(slots, len(order)) - 1]] if len(order) else 0
            room = max(0, slots - sum(gain >= last for gain in letters.values()))
            excess = max(len(order) - room, int((gains[order] <= 0).sum()))
            if excess <= 0:
                break
            if excess > slots // 100:
                excess -= int(excess * _EXCESS_KEPT)
            alive[order[len(order) - excess :]] = 0
            advance(0)
    worth = letters | {base.spell(new[i]): int(gains[i]) for i in order.tolist()}
    return _ranked(base, sorted(worth, key=lambda piece: -worth[piece]), slots, constraints)


def learn(
    base: WordPieceVocabulary, pre_tokens: PreTokenCounts, slots: int, constraints: PieceConstraints
) -> list[Scored]:
    pieces = _best_of_proposals(base, pre_tokens, slots, constraints, slots)
    if len(pieces) < slots:  # in a small corpus, most merges are only steps toward its words
        return _best_of_proposals(base, pre_tokens, slots, constraints, 2 * slots)
    return pieces
