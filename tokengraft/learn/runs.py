"""Cutting counted words, or running text, into runs: the stretches within which a new piece may lie."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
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

# The trainer needs some tens of bytes for each character that it is given.
MAX_CHARACTERS = 12_000_000
_LONGEST_RUN = 1024


@dataclass
class Runs:
    texts: list[str]
    counts: Ids

    @cached_property
    def characters(self) -> dict[str, int]:
        """How often each character occurs, commonest first."""
        codes = np.frombuffer("".join(self.texts).encode("utf-32-le"), np.uint32)
        lengths = np.fromiter(map(len, self.texts), np.int64, len(self.texts))
        totals = np.bincount(codes, np.repeat(self.counts, lengths))
        seen = np.flatnonzero(totals)
        return {chr(code): int(totals[code]) for code in seen[np.argsort(-totals[seen], kind="stable")]}

    def thinned(self, limit: int) -> "Runs":
        counts = thin(np.fromiter(map(len, self.texts), np.int64, len(self.texts)), self.counts, limit)
        return Runs(list(compress(self.texts, counts.tolist())), counts[counts > 0])

    def usage(self, vocabulary: Vocabulary) -> Ids:
        """How often the vocabulary uses each of its ids on these runs."""
        ids, lengths = vocabulary.segment(self.texts)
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


def spaced_words(corpus: Corpus, limit: int = MAX_CHARACTERS) -> Runs:
    """About `limit` characters of the corpus's distinct words, with every character of the corpus among them."""
    lengths = as_numpy(pc.utf8_length(corpus.words["word"]).combine_chunks())
    runs = _spaced(corpus.words, thin(lengths, _counts(corpus.words), min(limit, MAX_CHARACTERS)))
    lost = {char: count for char, count in corpus.characters.items() if char not in runs.characters}
    return Runs([*runs.texts, *lost], np.append(runs.counts, np.fromiter(lost.values(), np.int64)))


def words_with(corpus: Corpus, characters: regex.Pattern[str]) -> Runs:
    """The corpus's words that hold one of these characters."""
    listed = "".join(rf"\x{{{ord(char):x}}}" for char in corpus.characters if characters.match(char))
    if not listed:
        return Runs([], np.empty(0, np.int64))
    words = corpus.words.filter(pc.match_substring_regex(corpus.words["word"], f"[{listed}]"))
    lengths = as_numpy(pc.utf8_length(words["word"]).combine_chunks())
    return _spaced(words, thin(lengths, _counts(words), MAX_CHARACTERS))


def _cutter(rules: Rules, alphabet: str) -> re.Pattern[str]:
    """The rules' shapes, spelled out for one alphabet, because plain `re` is several times quicker."""

    def listed(chars: str) -> str:
        found = "".join(sorted(regex.findall(chars, alphabet, flags=regex.V1)))
        return f"[{re.escape(found)}]" if found else "(?!)"

    shapes = [f" ?{listed(chars)}{{1,{_LONGEST_RUN}}}" for chars in rules.classes]
    digits = listed(rules.digits)
    return re.compile("|".join([*shapes, digits if rules.base.habits.split_digits else f" ?{digits}+"]))


def cut_runs(texts: Sequence[str], counts: Iterable[int], rules: Rules) -> Runs:
    texts = rules.base.normalize(texts)
    find = _cutter(rules, "".join(Runs(texts, np.ones(len(texts), np.int64)).characters)).findall
    runs: dict[str, int] = {}
    for text, count in zip(texts, counts, strict=True):
        for run in find(text):
            runs[run] = runs.get(run, 0) + count
    return Runs(list(runs), np.fromiter(runs.values(), np.int64, len(runs)))


def phrase_runs(lines: Sequence[str], rules: Rules) -> Runs:
    lines = [" " + " ".join(line.split()) for line in lines]
    return cut_runs(lines, [1] * len(lines), rules)
