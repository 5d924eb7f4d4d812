"""Where pieces occur in a text, and where a new one starts or ends inside a token of the base."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from tokengraft.adapt.learn.greedy import TokenRow
from tokengraft.adapt.learn.pre_tokens import WEIGHT, PreTokenCounts, codes_of
from tokengraft.adapt.learn.trained import Overlaps
from tokengraft.vocab.vocabulary import Ids, Vocabulary

_PLACES = 2**19  # that are walked from at once, at about 60 bytes each
_MOST = 0.9  # one stray token in a late id must not upset the order of all new pieces


def _trie(pieces: Sequence[str]) -> Iterator[tuple[Ids, Ids]]:
    """For each length from 1 up: the sorted edges, each a state and a letter, and the piece that each ends, or -1."""
    numbers, index = {"": 0}, {piece: i for i, piece in enumerate(pieces)}
    for size in range(1, max(map(len, pieces), default=0) + 1):
        pieces = [piece for piece in pieces if len(piece) >= size]
        edges = {numbers[piece[: size - 1]] << 21 | ord(piece[size - 1]): piece[:size] for piece in pieces}
        keys = sorted(edges)
        numbers = {edges[key]: number for number, key in enumerate(keys)}
        yield np.array(keys), np.array([index.get(prefix, -1) for prefix in numbers])


def occurrences(pieces: Sequence[str], letters: NDArray[np.uint32]) -> Iterator[tuple[int, Ids, Ids]]:
    """A length, some pieces of that length that occur, and where they start. It walks a trie from every place.

    Of the pieces at one place, the shorter come first.
    """
    levels = list(_trie(pieces))
    for start in range(0, len(letters), _PLACES):
        at = np.arange(start, min(start + _PLACES, len(letters)))
        states = np.zeros(len(at), np.int64)
        for size, (keys, ending) in enumerate(levels, 1):
            steps = states << 21 | letters[at + size - 1]
            states = np.searchsorted(keys, steps) % len(keys)
            matched = keys[states] == steps
            at, states = at[matched], states[matched]
            found = ending[states]
            yield size, found[found >= 0], at[found >= 0]


def words_containing(pieces: Sequence[str], words: Sequence[str]) -> dict[str, Ids]:
    letters = codes_of("\n".join(words) + "\n")
    word_at = np.cumsum(letters == ord("\n"))
    pairs = np.concatenate([found * len(words) + word_at[at] for _, found, at in occurrences(pieces, letters)])
    pairs.sort()
    pairs = pairs[np.diff(pairs, prepend=-1) > 0]
    bounds, numbers = np.searchsorted(pairs, np.arange(len(pieces) + 1) * len(words)).tolist(), pairs % len(words)
    return {piece: numbers[start:end] for piece, start, end in zip(pieces, bounds, bounds[1:], strict=False)}


def find_overlaps(
    vocabulary: Vocabulary, pieces: list[str], pre_tokens: PreTokenCounts, ranks: Mapping[str, int]
) -> Overlaps:
    """`ranks` has the base's ids, since the vocabulary may be a part of it with ids of its own."""
    tokens, token_weights, _ = TokenRow.of(vocabulary, pre_tokens)
    spelled = [*vocabulary.pieces, "\n"]  # the last ends a pre-token, and stands for a token that nothing is built from
    sizes = np.fromiter(map(len, spelled), np.int64)[tokens]
    letters = codes_of("".join(map(spelled.__getitem__, tokens.tolist())))
    weights = np.repeat(token_weights / WEIGHT, sizes)
    # For each place, the id of the token that it lies inside, or 0 between two tokens.
    inside = np.append(
        np.repeat(np.array([ranks.get(piece, 0) for piece in spelled], np.int32)[tokens], sizes), np.int32(0)
    )
    inside[0] = inside[np.cumsum(sizes)] = 0
    by_piece, by_id = np.zeros(len(pieces)), np.zeros(inside.max() + 1)
    for size, found, at in occurrences(pieces, letters):
        broken = np.maximum(inside[at], inside[at + size])
        counts = np.where(broken > 0, weights[at], 0)
        by_piece += np.bincount(found, counts, len(by_piece))
        by_id += np.bincount(broken, counts, len(by_id))
    return Overlaps(
        counts={piece: round(count) for piece, count in zip(pieces, by_piece.tolist(), strict=True) if count},
        last_id=int(np.searchsorted(np.cumsum(by_id), _MOST * by_id.sum())),
    )
