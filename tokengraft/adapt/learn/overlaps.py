"""Where a new piece starts or ends inside a token of the base. Merged before that token, it could break it up."""

from collections.abc import Mapping

import numpy as np

from tokengraft.adapt.learn.greedy import Encoded
from tokengraft.adapt.learn.pre_tokens import WEIGHT, PreTokenCounts
from tokengraft.adapt.learn.trained import Overlaps
from tokengraft.adapt.learn.trials import codes_of, occurrences
from tokengraft.vocab.vocabulary import Vocabulary

_MOST = 0.9  # one stray token in a late id must not upset the order of all new pieces


def find_overlaps(
    vocabulary: Vocabulary, pieces: list[str], pre_tokens: PreTokenCounts, ranks: Mapping[str, int]
) -> Overlaps:
    """`ranks` has the base's ids, since the vocabulary may be a part of it with ids of its own."""
    tokens, token_weights = Encoded.of(vocabulary, pre_tokens)
    spelled = [*vocabulary.pieces, "\n"]  # the last ends a pre-token, and stands for a token that nothing is built from
    sizes = np.fromiter(map(len, spelled), np.int64)[tokens]
    letters = codes_of("".join(map(spelled.__getitem__, tokens.tolist())))
    weights = np.repeat(token_weights / WEIGHT, sizes)
    # For each place, the id of the token that it lies inside, or 0 between two tokens.
    inside = np.append(np.repeat(np.array([ranks.get(piece, 0) for piece in spelled])[tokens], sizes), 0)
    inside[0] = inside[np.cumsum(sizes)] = 0
    by_piece, by_id = np.zeros(len(pieces)), np.zeros(inside.max() + 1)
    for size, (found, at) in enumerate(occurrences(pieces, letters), 1):
        broken = np.maximum(inside[at], inside[at + size])
        counts = np.where(broken > 0, weights[at], 0)
        by_piece += np.bincount(found, counts, len(by_piece))
        by_id += np.bincount(broken, counts, len(by_id))
    return Overlaps(
        counts={piece: round(count) for piece, count in zip(pieces, by_piece.tolist(), strict=True) if count},
        last_id=int(np.searchsorted(np.cumsum(by_id), _MOST * by_id.sum())),
    )
