"""Counting pre-tokens, the stretches that a new piece may lie in, and their characters that the base lacks."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import compress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import regex
from numpy.typing import NDArray

from tokengraft.adapt.learn.constraints import PieceConstraints
from tokengraft.corpus.batch import arrow, as_numpy
from tokengraft.corpus.stages import CountedCorpus
from tokengraft.vocab.scripts import UNSPACED
from tokengraft.vocab.vocabulary import Ids, Scored, Vocabulary

# Training needs about a hundred bytes for each character that it is given.
MAX_CHARACTERS = 12_000_000
_CHARACTERS_PER_SLOT = 400  # of distinct words; more of the rare ones changes little but the time
_LINES_PER_TEXT = 4  # a corpus's lines are often texts of their own, so only some of its line breaks are real
WEIGHT = 8  # of one occurrence of a pre-token, so that a damped count is still close to a whole number
# An unknown character is lost to the model, which is counted as this many tokens.
UNKNOWN_COST = 20


def codes_of(text: str) -> NDArray[np.uint32]:
    return np.frombuffer(text.encode("utf-32-le"), np.uint32)


@dataclass
class PreTokenCounts:
    texts: list[str]
    counts: Ids
    documents: NDArray[np.int32] | None = None  # of each, in running text
    _segmented: dict[Vocabulary, tuple[Ids, Ids]] = field(default_factory=dict, repr=False)

    @classmethod
    def of(cls, counts: dict[str, int]) -> "PreTokenCounts":
        numbers = np.fromiter(counts.values(), np.int64, len(counts))
        return cls(list(compress(counts, counts.values())), numbers[numbers > 0])

    @cached_property
    def characters(self) -> dict[str, int]:
        """How often each character occurs, commonest first."""
        codes = codes_of("".join(self.texts))
        lengths = np.fromiter(map(len, self.texts), np.int64, len(self.texts))
        totals = np.bincount(codes, np.repeat(self.counts, lengths))
        seen = np.flatnonzero(totals)
        return {chr(code): int(totals[code]) for code in seen[np.argsort(-totals[seen], kind="stable")]}

    def segmented(self, vocabulary: Vocabulary) -> tuple[Ids, Ids]:
        if vocabulary not in self._segmented:
            self._segmented.clear()  # before the next, as each is as large as the text
            self._segmented[vocabulary] = vocabulary.segment(self.texts)
        return self._segmented[vocabulary]

    def usage(self, vocabulary: Vocabulary) -> Ids:
        """How often the vocabulary uses each of its ids on these pre-tokens."""
        ids, lengths = self.segmented(vocabulary)
        weights = np.repeat(self.counts, lengths)
        return np.bincount(ids + 1, weights, len(vocabulary.pieces) + 1)[1:].astype(np.int64)


def subsample(lengths: Ids, counts: Ids, limit: int) -> Ids:
    """Counts, with enough of the rare words at zero for the rest to hold about `limit` characters.

    A word seen less than some number of times is kept in proportion to its count, and stands in for the others.
    Letters and short pieces so keep their frequencies, which matters in unspaced text, where nearly every word is rare.
    """
    step = 1
    while (lengths * np.minimum(counts / step, 1)).sum() > limit:
        step += max(1, step // 4)
    rare = counts < step
    passed = np.cumsum(np.where(rare, counts, 0)) // step
    return np.where(rare, np.diff(passed, prepend=0) * step, counts)


def _spaced(words: pa.Table, counts: Ids) -> PreTokenCounts:
    """The words whose count is not zero, with the space that comes before each, at the start of a line too."""
    words = words.filter(arrow(counts > 0))
    spaced = zip(words["word"].to_pylist(), words["starts"].to_pylist(), strict=True)
    return PreTokenCounts([" " + word if starts else word for word, starts in spaced], counts[counts > 0])


def _counts(words: pa.Table) -> Ids:
    return as_numpy(words["count"].combine_chunks())


def _with_every_character(pre_tokens: PreTokenCounts, corpus: CountedCorpus, rows: int) -> PreTokenCounts:
    if len(pre_tokens.texts) == rows:
        return pre_tokens
    lost = {char: count for char, count in corpus.characters.items() if char not in pre_tokens.characters}
    return PreTokenCounts(
        [*pre_tokens.texts, *lost], np.append(pre_tokens.counts, np.fromiter(lost.values(), np.int64))
    )


def _subsampled_counts(words: pa.Table, column: str, limit: int) -> Ids:
    lengths = as_numpy(pc.utf8_length(words[column]).combine_chunks())
    return subsample(lengths, _counts(words), min(limit, MAX_CHARACTERS))


def spaced_words(corpus: CountedCorpus, limit: int = MAX_CHARACTERS) -> PreTokenCounts:
    """About `limit` characters of the corpus's distinct words, with every character of the corpus among them."""
    return _with_every_character(
        _spaced(corpus.words, _subsampled_counts(corpus.words, "word", limit)), corpus, len(corpus.words)
    )


def words_for(base: Vocabulary, corpus: CountedCorpus, targets: Sequence[str], slots: int) -> PreTokenCounts:
    """Enough words to fill these slots, with the whitespace around them unless the base adds a space of its own."""
    limit = _CHARACTERS_PER_SLOT * slots + 200_000
    if base.split_patterns:  # they cut words into parts that repeat
        limit *= 5
    elif not UNSPACED.isdisjoint(targets):  # nearly every word is rare
        limit *= 3
    if base.habits.dummy_prefix:
        return spaced_words(corpus, limit)
    words = corpus.as_written()
    counts = _subsampled_counts(words, "text", limit)
    return _with_every_character(
        PreTokenCounts(words["text"].filter(arrow(counts > 0)).to_pylist(), counts[counts > 0]), corpus, len(words)
    )


def words_with(corpus: CountedCorpus, characters: regex.Pattern[str]) -> PreTokenCounts:
    """The corpus's words that hold one of these characters."""
    listed = "".join(rf"\x{{{ord(char):x}}}" for char in corpus.characters if characters.match(char))
    if not listed:
        return PreTokenCounts([], np.empty(0, np.int64))
    words = corpus.words.filter(pc.match_substring_regex(corpus.words["word"], f"[{listed}]"))
    return _spaced(words, _subsampled_counts(words, "word", MAX_CHARACTERS))


def count_pre_tokens(words: PreTokenCounts, constraints: PieceConstraints) -> PreTokenCounts:
    """The pre-tokens of the words that hold a character of a target script, spelled as pieces and weighted."""
    base = constraints.base
    texts = base.normalize(words.texts)
    wanted = list(map(bool, map(constraints.target.search, texts)))
    pre_tokens = constraints.rules.runs(list(compress(texts, wanted)), list(compress(words.counts.tolist(), wanted)))
    line_break = base.spell("\n")
    for ending in [text for text in pre_tokens if text.endswith(line_break) and text != line_break]:
        real = pre_tokens[ending] // _LINES_PER_TEXT
        pre_tokens[ending[:-1]] = pre_tokens.get(ending[:-1], 0) + pre_tokens[ending] - real
        pre_tokens[ending] = real
    return PreTokenCounts.of({pre_token: count * WEIGHT for pre_token, count in pre_tokens.items()})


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
