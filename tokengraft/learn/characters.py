"""The target's characters that a base lacks, and what an id for each is worth."""

import re
from collections import Counter

from tokengraft.learn.rules import Rules
from tokengraft.learn.runs import Runs
from tokengraft.vocab.vocabulary import Vocabulary

# An unknown character is lost to the model, which is counted as this many tokens.
UNKNOWN_COST = 20


def _cost(vocabulary: Vocabulary, char: str) -> int:
    return len(char.encode()) - 1 if vocabulary.habits.byte_fallback else UNKNOWN_COST


def character_gains(vocabulary: Vocabulary, runs: Runs, rules: Rules) -> dict[str, int]:
    """The tokens that each missing character's piece saves, commonest first. They compete with longer pieces."""
    missing = (char for char in runs.characters if char not in vocabulary.ids and rules.allows(char))
    return {char: runs.characters[char] * _cost(vocabulary, char) for char in missing}


def carrier_gains(vocabulary: Vocabulary, runs: Runs, rules: Rules) -> dict[str, int]:
    """The same for missing characters of no script, each with a neighbour: Uzbek's `oʻ` and `gʻ`.

    A piece for `ʻ` alone would change the text of other scripts.
    """
    shared = "".join(char for char in runs.characters if char not in vocabulary.ids and not rules.is_targeted(char))
    if not (shared := re.escape(shared)):
        return {}
    gains: Counter[str] = Counter()
    find = re.compile(f"[^{vocabulary.space}{shared}][{shared}]|[{shared}][^{shared}]").findall
    for text, count in zip(runs.texts, runs.counts.tolist(), strict=True):
        for pair in find(text):
            gains[pair] += count * _cost(vocabulary, pair[rules.is_targeted(pair[0])])
    return {pair: gain for pair, gain in gains.most_common() if rules.allows(pair)}
