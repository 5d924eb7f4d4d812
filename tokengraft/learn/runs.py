"""Cutting counted words, or running text, into runs: the stretches within which a new piece may lie."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import compress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import regex

from tokengraft.corpus.batch import arrow, as_numpy
from tokengraft.corpus.count.prepare import Corpus
from tokengraft.learn.rules import Rules
from tokengraft.vocab.vocabulary import Ids, Vocabulary

# Training needs about a hundred of bytes for each character that it is given.
MAX_CHARACTERS = 12_000_000
WEIGHT = 8  # of one occurrence of a run, so that a prior can be less than one and yet a whole number


@dataclass
class Runs:
    texts: list[str]
    counts: Ids
    _segmented: dict[Vocabulary, tuple[Ids, Ids]] = field(default_factory=dict, repr=False)

    @classmethod
    def of(cls, counts: dict[str, int]) -> "Runs":
        numbers = np.fromiter(counts.values(), np.int64, len(counts))
        return cls(list(compress(counts, counts.values())), numbers[numbers > 0])

    @cached_property
    def characters(self) -> dict[str, int]:
        """How often each character occurs, commonest first."""
        codes = np.frombuffer("".join(self.texts).encode("utf-32-le"), np.uint32)
        lengths = np.fromiter(map(len, self.texts), np.int64, len(self.texts))
        totals = np.bincount(codes, np.repeat(self.counts, lengths))
        seen = np.flatnonzero(totals)
        return {chr(code): int(totals[code]) for code in seen[np.argsort(-totals[seen], kind="stable")]}

    def segmented(self, vocabulary: Vocabulary) -> tuple[Ids, Ids]:
        if vocabulary not in self._segmented:
            self._segmented = {vocabulary: vocabulary.segment(self.texts)}
        return self._segmented[vocabulary]

    def usage(self, vocabulary: Vocabulary) -> Ids:
        """How often the vocabulary uses each of its ids on these runs."""
        ids, lengths = self.segmented(vocabulary)
        weights = np.repeat(self.counts, lengths)
        return np.bincount(ids + 1, weights, len(vocabulary.pieces) + 1)[1:].astype(np.int64)


def thin(lengths: Ids, counts: Ids, limit: int) -> Ids:
    """Counts, with enough of the rare words at zero for the rest to hold about `limit` characters.

    A word seen less than some number of times is kept in proportion to its count, and stands in for the others.
    Letters and short pieces so keep their frequencies, which matters in unspaced text, where nearly every run is rare.
    """
    step = 1
    while (lengths * np.minimum(counts / step, 1)).sum() > limit:
        step += max(1, step // 4)
    rare = counts < step
    passed = np.cumsum(counts * rare) // step
    return np.where(rare, np.diff(passed, prepend=0) * step, counts)


def _spaced(words: pa.Table, counts: Ids) -> Runs:
    """The words whose count is not zero, with the space that comes before each, at the start of a line too."""
    words = words.filter(arrow(counts > 0))
    spaced = zip(words["word"].to_pylist(), words["starts"].to_pylist(), strict=True)
    return Runs([" " + word if starts else word for word, starts in spaced], counts[counts > 0])


def _counts(words: pa.Table) -> Ids:
    return as_numpy(words["count"].combine_chunks())


def _with_every_character(runs: Runs, corpus: Corpus, rows: int) -> Runs:
    if len(runs.texts) == rows:
        return runs
    lost = {char: count for char, count in corpus.characters.items() if char not in runs.characters}
    return Runs([*runs.texts, *lost], np.append(runs.counts, np.fromiter(lost.values(), np.int64)))


def _thinned_counts(words: pa.Table, column: str, limit: int) -> Ids:
    lengths = as_numpy(pc.utf8_length(words[column]).combine_chunks())
    return thin(lengths, _counts(words), min(limit, MAX_CHARACTERS))


def spaced_words(corpus: Corpus, limit: int = MAX_CHARACTERS) -> Runs:
    """About `limit` characters of the corpus's distinct words, with every character of the corpus among them."""
    return _with_every_character(
        _spaced(corpus.words, _thinned_counts(corpus.words, "word", limit)), corpus, len(corpus.words)
    )


def words_for(base: Vocabulary, corpus: Corpus, limit: int) -> Runs:
    """The same as the base meets them: unless it adds a space of its own, with the whitespace around them."""
    if base.habits.dummy_prefix:
        return spaced_words(corpus, limit)
    words = corpus.as_written()
    counts = _thinned_counts(words, "text", limit)
    return _with_every_character(
        Runs(words["text"].filter(arrow(counts > 0)).to_pylist(), counts[counts > 0]), corpus, len(words)
    )


def words_with(corpus: Corpus, characters: regex.Pattern[str]) -> Runs:
    """The corpus's words that hold one of these characters."""
    listed = "".join(rf"\x{{{ord(char):x}}}" for char in corpus.characters if characters.match(char))
    if not listed:
        return Runs([], np.empty(0, np.int64))
    words = corpus.words.filter(pc.match_substring_regex(corpus.words["word"], f"[{listed}]"))
    return _spaced(words, _thinned_counts(words, "word", MAX_CHARACTERS))


def cut_runs(words: Runs, rules: Rules) -> Runs:
    """The runs of the words that hold a character of a target script, spelled as pieces and weighted."""
    base = rules.base
    texts = base.normalize(words.texts)
    wanted = list(map(bool, map(rules.target.search, texts)))
    runs = rules.shape.runs(list(compress(texts, wanted)), list(compress(words.counts.tolist(), wanted)))
    # A corpus's lines are often texts of their own, so only some of its line breaks are counted as real.
    line_break = base.spell("\n")
    for run in [run for run in runs if run.endswith(line_break) and run != line_break]:
        runs[run[:-1]] = runs.get(run[:-1], 0) + runs[run] - runs[run] // 4
        runs[run] //= 4
    return Runs.of({run: count * WEIGHT for run, count in runs.items()})


def phrase_runs(lines: Sequence[str], rules: Rules) -> Runs:
    return cut_runs(Runs([" " + " ".join(line.split()) for line in lines], np.ones(len(lines), np.int64)), rules)
