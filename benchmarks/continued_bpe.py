"""The baseline: plain greedy BPE, continued from a byte-level tokenizer's own merges.

It shares no code with tokengraft. Like tokengraft it spends no id on other text, such as digits or emoji: it learns
from the pre-tokens that hold a character of the target script, and no piece is made only of whole characters of others.
"""

import heapq
import json
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from itertools import pairwise

import regex
from tokenizers import Tokenizer, decoders

Pair = tuple[str, str]


def joined(word: list[str], left: str, right: str) -> list[str]:
    merged: list[str] = []
    for token in word:
        if token == right and merged and merged[-1] == left:
            merged[-1] += right
        else:
            merged.append(token)
    return merged


def greedy_merges(words: list[list[str]], counts: list[int], allows: Callable[[str], bool], wanted: int) -> list[Pair]:
    totals: Counter[Pair] = Counter()
    found_in: dict[Pair, set[int]] = defaultdict(set)
    for i, word in enumerate(words):
        for pair in pairwise(word):
            totals[pair] += counts[i]
            found_in[pair].add(i)
    heap = [(-total, pair) for pair, total in totals.items()]
    heapq.heapify(heap)
    merges: list[Pair] = []
    while heap and len(merges) < wanted:
        listed, pair = heapq.heappop(heap)
        (left, right), piece = pair, "".join(pair)
        if not totals[pair] or not allows(piece):
            continue
        if -listed != totals[pair]:
            heapq.heappush(heap, (-totals[pair], pair))
            continue
        merges.append(pair)
        new = set()
        for i in found_in.pop(pair):
            word, merged = words[i], joined(words[i], left, right)
            for old in pairwise(word):
                totals[old] -= counts[i]
            for made in pairwise(merged):
                totals[made] += counts[i]
                if piece in made:
                    found_in[made].add(i)
                    new.add(made)
            words[i] = merged
        for made in new:
            heapq.heappush(heap, (-totals[made], made))
    return merges


def continued(base: Tokenizer, lines: Iterable[str], script: str, wanted: int) -> Tokenizer:
    """The base with up to `wanted` more pieces."""
    normalize = base.normalizer.normalize_str if base.normalizer else str
    pre_tokens = Counter(part for line in lines for part, _ in base.pre_tokenizer.pre_tokenize_str(normalize(line)))
    target, decode = regex.compile(rf"\p{{scx={script}}}").search, decoders.ByteLevel().decode
    counts = {part: count for part, count in pre_tokens.items() if target(decode([part]))}
    words = [[token.value for token in base.model.tokenize(part)] for part in counts]
    vocab = base.get_vocab()

    def allows(piece: str) -> bool:
        text = decode([piece])
        return piece not in vocab and bool(target(text) or "\ufffd" in text)

    merges = greedy_merges(words, list(counts.values()), allows, wanted)
    document = json.loads(base.to_str())
    document["model"]["vocab"] = vocab | {left + right: i for i, (left, right) in enumerate(merges, len(vocab))}
    document["model"]["merges"] += merges
    return Tokenizer.from_str(json.dumps(document))
