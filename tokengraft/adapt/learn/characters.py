"""The target's characters that a base lacks, and what an id for each is worth."""

import re
from collections import Counter
from collections.abc import Collection

from tokengraft.adapt.learn.constraints import PieceConstraints
from tokengraft.adapt.learn.pre_tokens import PreTokenCounts
from tokengraft.vocab.vocabulary import Scored, Vocabulary

# An unknown character is lost to the model, which is counted as this many tokens.
UNKNOWN_COST = 20


def _cost(vocabulary: Vocabulary, char: str) -> int:
    return len(char.encode()) - 1 if vocabulary.habits.byte_fallback else UNKNOWN_COST


def with_characters(vocabulary: Vocabulary, characters: Collection[str]) -> Vocabulary:
    if not characters:
        return vocabulary
    return vocabulary.extended(vocabulary.rescored([Scored(char, 0) for char in characters]))


def character_gains(
    vocabulary: Vocabulary, pre_tokens: PreTokenCounts, constraints: PieceConstraints
) -> dict[str, int]:
    """The tokens that each missing character's piece saves, commonest first. They compete with longer pieces."""
    missing = (char for char in pre_tokens.characters if char not in vocabulary.ids and constraints.allows(char))
    return {char: pre_tokens.characters[char] * _cost(vocabulary, char) for char in missing}


def carrier_gains(vocabulary: Vocabulary, pre_tokens: PreTokenCounts, constraints: PieceConstraints) -> dict[str, int]:
    """The same for missing characters of no script, each with a neighbour: Uzbek's `oʻ` and `gʻ`.

    A piece for `ʻ` alone would change the text of other scripts.
    """
    shared = "".join(
        char for char in pre_tokens.characters if char not in vocabulary.ids and not constraints.is_targeted(char)
    )
    if not (shared := re.escape(shared)):
        return {}
    gains: Counter[str] = Counter()
    find = re.compile(f"[^{vocabulary.space}{shared}][{shared}]|[{shared}][^{shared}]").findall
    for text, count in zip(pre_tokens.texts, pre_tokens.counts.tolist(), strict=True):
        for pair in find(text):
            gains[pair] += count * _cost(vocabulary, pair[constraints.is_targeted(pair[0])])
    return {pair: gain for pair, gain in gains.most_common() if constraints.allows(pair)}
