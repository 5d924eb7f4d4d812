"""The target's characters that a base lacks, and what a slot for each is worth."""

import math

from tokengraft.learn.runs import Runs
from tokengraft.vocab.vocabulary import Vocabulary

ALPHABET_COVERAGE = 0.9995  # SentencePiece's own default


def character_gains(vocabulary: Vocabulary, runs: Runs, slots: int) -> dict[str, float]:
    """The tokens saved by each missing character's piece, commonest first; infinite where it is not in question.

    That holds for all where they would otherwise be unknown. With byte fallback it holds for the working alphabet,
    up to a quarter of the slots, and the rest, such as rare kanji, compete with longer pieces.
    """
    counts = {char: count for char, count in runs.characters.items() if char != " "}
    tail = left = sum(counts.values())
    tail = int(tail * (1 - ALPHABET_COVERAGE))
    gains: dict[str, float] = {}
    for char, count in counts.items():
        piece = vocabulary.spell(char)
        if piece not in vocabulary.ids:
            essential = not vocabulary.habits.byte_fallback or (left > tail and len(gains) < slots / 4)
            gains[piece] = math.inf if essential else count * (len(char.encode()) - 1)
        left -= count
    return gains
