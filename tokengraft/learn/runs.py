"""Cutting counted words, or running text, into runs: the stretches within which a new piece may lie."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import regex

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


def spaced_words(words: pa.Table, limit: int = MAX_CHARACTERS) -> Runs:
    """The corpus's words with the space that comes before each, at the start of a line too."""
    counts = thin(pc.utf8_length(words["word"]).to_numpy(), words["count"].to_numpy(), limit)
    words = words.filter(counts > 0)
    spaced = zip(words["word"].to_pylist(), words["starts"].to_pylist(), strict=True)
    return Runs([" " + word if starts else word for word, starts in spaced], counts[counts > 0])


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
