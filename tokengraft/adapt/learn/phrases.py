"""Pieces that span words, for any kind of base: how many ids they earn against words, and what they would save."""

from collections.abc import Sequence
from types import ModuleType

import numpy as np

from tokengraft.adapt.learn.constraints import PieceConstraints
from tokengraft.adapt.learn.greedy import TokenRow, greedy_merges
from tokengraft.adapt.learn.pre_tokens import WEIGHT, PreTokenCounts
from tokengraft.corpus.documents import Passage
from tokengraft.corpus.stages import CountedCorpus
from tokengraft.corpus.threads import release_memory
from tokengraft.errors import TokengraftError
from tokengraft.vocab.merging import with_merge_tree
from tokengraft.vocab.vocabulary import Scored, Vocabulary

_BYTES_PER_SLOT, _FEWEST_BYTES, _MOST_BYTES = 2000, 4_000_000, 32_000_000
_ESTIMATE_BYTES = 1_000_000
_LOW_CEILING, _WORTH_SAYING = 0.2, 0.02


def count_phrases(sample: Sequence[Passage], constraints: PieceConstraints) -> PreTokenCounts:
    """The stretches that a phrase may lie in, each with its document."""
    base = constraints.base
    texts = base.normalize([passage.text for passage in sample])
    split = constraints.rules.stretches(texts)
    found = list(map(split, texts))
    sizes = list(map(len, found))
    weights = np.repeat([max(1, round(WEIGHT * passage.weight)) for passage in sample], sizes).astype(np.int64)
    documents = np.repeat([passage.document for passage in sample], sizes).astype(np.int32)
    return PreTokenCounts([stretch for stretches in found for stretch in stretches], weights, documents)


def sample_for(corpus: CountedCorpus, slots: int) -> list[Passage]:
    """Past this size, more text changes little but the time."""
    return corpus.running_text(min(_FEWEST_BYTES + _BYTES_PER_SLOT * slots, _MOST_BYTES), True)


def _gains(vocabulary: Vocabulary, pieces: list[Scored], text: PreTokenCounts) -> tuple[dict[str, int], int]:
    """The tokens that each of its last pieces saves, also as a part of others, and the tokens that remain."""
    usage, names = text.usage(vocabulary), [piece for piece, _ in pieces]
    gains = dict(zip(names, usage[len(usage) - len(names) :].tolist(), strict=True))
    parts = vocabulary.merge_tree(names)
    for piece in reversed(list(with_merge_tree(names, parts))):
        for part in filter(gains.__contains__, parts.get(piece, ()) if piece in gains else ()):
            gains[part] += gains[piece]
    return gains, int(text.segmented(vocabulary)[1] @ text.counts)


def with_phrases(
    learner: ModuleType,
    base: Vocabulary,
    words: list[Scored],
    text: PreTokenCounts,
    slots: int,
    constraints: PieceConstraints,
) -> list[Scored]:
    """Phrases in the place of the words that save less, best first. If that saves no tokens, the words alone."""
    extended = base.extended(words)
    gains, with_words = _gains(extended, words, text)
    savings = _savings(extended, text, slots, constraints)
    bar = sorted([*gains.values(), *savings], reverse=True)[:slots][-1:]
    if not (wanted := sum(saving >= bar[0] for saving in savings)):
        return words
    release_memory()
    pieces = words[: slots - wanted]
    pieces += learner.learn(base.extended(pieces), text, slots - len(pieces), constraints)
    if len(pieces) < slots and (left := [piece for piece, _ in words[slots - wanted :]]):
        pieces += learner.adopt(base.extended(pieces), left, slots - len(pieces), constraints)
    extended = base.extended(pieces)
    gains, tokens = _gains(extended, pieces, text)
    if tokens >= with_words:
        return words
    scores, best = dict(pieces), sorted(gains, key=lambda piece: -gains[piece])
    return [
        Scored(piece, scores[piece]) for piece in with_merge_tree(best, extended.merge_tree(best)) if piece in scores
    ]


def _savings(vocabulary: Vocabulary, text: PreTokenCounts, slots: int, constraints: PieceConstraints) -> list[int]:
    merges = greedy_merges(vocabulary.pieces, TokenRow.of(vocabulary, text), slots, constraints.allows_merge)
    return [merge.saving for merge in merges]


def ceiling_of(
    base: Vocabulary, corpus: CountedCorpus, words: PreTokenCounts, targets: Sequence[str], slots: int
) -> tuple[float | None, list[str]]:
    """The most that the base's split pattern lets pieces save, with a note, if that is little."""
    tokens = words.segmented(base)[1] @ words.counts if base.split_patterns else 0
    if not tokens or 1 - words.counts.sum() / tokens > _LOW_CEILING:
        return None, []
    try:
        opened, sample = base.for_phrases("open"), corpus.running_text(_ESTIMATE_BYTES, False)
    except TokengraftError:  # the base refuses phrases, or the corpus is saved counts
        return None, []
    if not sample:
        return None, []
    texts = base.normalize([passage.text for passage in sample])
    parts = PreTokenCounts.of(base.piece_rules(targets, False).runs(texts, [1] * len(texts)))
    before = int(parts.segmented(base)[1] @ parts.counts)
    ceiling, constraints = 1 - parts.counts.sum() / before, PieceConstraints(opened, targets, phrases=True)
    text = count_phrases([passage._replace(weight=1) for passage in sample], constraints)
    # Each was chosen for what it saves in this very text, so two of its uses are not counted.
    saved = sum(saving / WEIGHT - 2 for saving in _savings(opened, text, slots, constraints)) / before
    note = f"The base's split pattern holds this run back: pieces inside words can save at most {ceiling:.1%}."
    if saved > ceiling / 2:
        note += f" With --phrases, as many ids would save about {saved:.0%}."
    return float(ceiling), [note]


def line_break_notes(base: Vocabulary, pieces: list[Scored], corpus: CountedCorpus) -> list[str]:
    """A run measures line by line, and so misses most of what phrases save in a program."""
    texts = [passage.text for passage in corpus.running_text(_ESTIMATE_BYTES // 5, False)]
    pair = base.for_words or base, base.extended(pieces)

    def saving(parts: list[str]) -> float:
        before, after = (sum(map(len, one.encode(parts))) for one in pair)
        return 1 - after / max(1, before)

    running, by_line = saving(texts), saving(list(filter(None, "\n".join(texts).split("\n"))))
    if running < by_line + _WORTH_SAYING:
        return []
    return [
        f"Phrases span line breaks, which a measure of single lines misses. The start of the corpus needs "
        f"{running:.0%} fewer tokens as running text, and {by_line:.0%} fewer line by line."
    ]
