"""The text that a trainer sees, streamed from the downloaded corpus as lines or as counted words.

The tokenizers library spends most of its time on normalizing and pre-tokenizing the same words over and over. Where a
recipe allows, that is done here, once for each distinct word. Its trainer takes no counts, so it is fed each pre-token
as often as it occurs.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import numpy as np
from tokenizers import PreTokenizedString, Tokenizer, pre_tokenizers

from tokengraft.corpus.batch import Ints, count_spaced
from tokengraft.corpus.count.cutting import CODE_POINTS
from tokengraft.corpus.count.tally import Tally
from tokengraft.corpus.passages import passages
from tokengraft.corpus.threads import for_each, in_parallel
from tokengraft.errors import TokengraftError
from tokengraft.progress import working
from tokengraft.scratch.recipe import Recipe

# Both libraries take more than linear time over one long word, and SentencePiece skips or aborts on a long line.
MAX_LINE = 4096
_PARTS = re.compile(rf".{{1,{MAX_LINE}}}$|.{{1,{MAX_LINE}}}(?<!\s)(?= )|.{{{MAX_LINE}}}")
_BLOCK = 2**22
_BY_CHARACTER = {"BertNormalizer", "Lowercase", "NFC", "NFD", "NFKC", "NFKD", "Nmt", "StripAccents"}
_AT_WHITESPACE = {"BertPreTokenizer", "Whitespace", "WhitespaceSplit"}
_WORDS_A_LINE = 100

Batch = tuple[list[str], int]  # lines, and how often each occurs


@dataclass
class TrainingText:
    """A file's lines, less the held-out ones and any character not among `characters`, and cut at `boundaries`."""

    path: Path
    held_out: Collection[bytes] = frozenset()
    characters: Collection[str] | None = None
    boundaries: Collection[str] = ()
    has_tabs: bool = field(default=False, init=False)  # known once the text has been read

    def _blocks(self, label: str) -> Iterator[bytes]:
        boundaries = sorted((boundary.encode() for boundary in self.boundaries), key=len, reverse=True)
        with self.path.open("rb") as file, working(label, self.path.stat().st_size) as advance:
            while block := file.read(_BLOCK) + file.readline():
                size, self.has_tabs = len(block), self.has_tabs or b"\t" in block
                if self.held_out:
                    lines = chain.from_iterable(map(passages, block.split(b"\n")))
                    block = b"\n".join(line for line in lines if line not in self.held_out)
                for boundary in boundaries:
                    if boundary[:1] in block:  # far quicker than a search for the whole
                        block = block.replace(boundary, b"\n")
                yield block
                advance(size)

    @cached_property
    def _unwanted(self) -> re.Pattern[str]:
        return re.compile(rf"[^\s{re.escape(''.join(self.characters or ()))}]+")

    def _lines(self, text: str) -> list[str]:
        lines = (text if self.characters is None else self._unwanted.sub("", text)).split("\n")
        if max(map(len, lines)) > MAX_LINE:
            lines = [part for line in lines for part in _PARTS.findall(line)]
        return list(filter(None, lines))

    def batches(self, label: str) -> Iterator[list[str]]:
        """Lists of lines, none of them empty or longer than MAX_LINE characters."""
        empty = True
        for block in self._blocks(label):
            if lines := self._lines(block.decode()):
                empty = empty and all(map(str.isspace, lines))
                yield lines
        if empty:
            raise _nothing_left()

    def count_characters(self) -> Ints:
        """A count for each code point, before any is deleted. Whitespace counts as zero."""
        totals = np.zeros(CODE_POINTS, np.int64)
        for found in in_parallel(_count_characters, self._blocks("Filtering characters")):
            totals[: len(found)] += found
        totals[[code for code in np.flatnonzero(totals) if chr(code).isspace()]] = 0
        return totals

    def is_spaced(self) -> bool:
        """Whether the text starts out with spaces between its words, so that counting them will shrink it."""
        with self.path.open("rb") as file:
            start = file.read(_BLOCK)
        return start.count(b" ") * 30 > len(start)

    def words_by_count(self) -> dict[int, list[str]]:
        """Each distinct word, with the whitespace before it: {2: ["The", " cat"], 1: ["  sat"]}."""
        tally, groups = Tally(), defaultdict(list)
        for_each(lambda block: tally.add(count_spaced(block, runs=True)[0]), self._blocks("Counting words"))
        for batch in tally:
            for word, count in batch.items():
                groups[count].append(word)
        words = {count: self._lines("\n".join(group)) for count, group in groups.items()}
        if all(word.isspace() for group in words.values() for word in group):
            raise _nothing_left()
        return words


def _count_characters(block: bytes) -> Ints:
    return np.bincount(np.frombuffer(block.decode().encode("utf-32-le"), np.int32))


def _nothing_left() -> TokengraftError:
    return TokengraftError(
        "No text is left to train on without special tokens, rare characters and held-out lines. Give a larger corpus."
    )


class Feed(NamedTuple):
    tokenizer: Tokenizer  # untrained, with the steps that the lines have yet to go through
    batches: Callable[[str], Iterable[Batch]]  # takes the label of the progress bar
    gap: str  # what stands between stretches that are pre-tokenized apart


def works_word_by_word(recipe: Recipe) -> bool:
    """Whether a word's pre-tokens are sure to be the same wherever it stands, and to hold no space."""
    if not recipe.pre_tokenizers:
        return False
    first = recipe.pre_tokenizers[0]
    if first.type == "ByteLevel":
        # A character that is changed or deleted may leave a run of spaces, which a byte-level tokenizer sees.
        return first.options.get("use_regex", True) and not recipe.normalizers and not recipe.min_character_count
    return (
        first.type in _AT_WHITESPACE
        and all(block.type in _BY_CHARACTER for block in recipe.normalizers)
        and all(block.type != "Metaspace" for block in recipe.pre_tokenizers)  # it may mark a line's first word only
    )


def feed_lines(recipe: Recipe, text: TrainingText) -> Feed:
    return Feed(recipe.untrained(), lambda label: ((lines, 1) for lines in text.batches(label)), "\n")


def feed_words(recipe: Recipe, text: TrainingText) -> Feed:
    tokenizer, groups, batches = recipe.untrained(), text.words_by_count(), []
    normalizer = tokenizer.normalizer
    splitter = pre_tokenizers.Sequence([pre_tokenizers.CharDelimiterSplit("\n"), recipe.component("pre_tokenizers")])

    def pre_tokenize(words: list[str]) -> str:
        joined = "\n".join(words)
        string = PreTokenizedString(normalizer.normalize_str(joined) if normalizer else joined)
        splitter.pre_tokenize(string)
        return " ".join([split[0] for split in string.get_splits("normalized", "byte")]) + " "

    with working("Pre-tokenizing", sum(map(len, groups.values()))) as advance:
        for count, words in groups.items():
            lines = []
            for start in range(0, len(words), _WORDS_A_LINE):
                lines.append(pre_tokenize(part := words[start : start + _WORDS_A_LINE]))
                advance(len(part))
            if len(lines) == 1:  # the trainer pays for each line, so a few common words are repeated within one
                copies = min(count, MAX_LINE // len(lines[0]) + 1)
                batches += [([lines[0] * copies], count // copies), ([lines[0] * (count % copies)], 1)]
            else:
                batches += [(lines[start : start + 256], count) for start in range(0, len(lines), 256)]
    tokenizer.normalizer, tokenizer.pre_tokenizer = None, pre_tokenizers.CharDelimiterSplit(" ")

    def announced(label: str) -> Iterable[Batch]:
        with working(label, sum(len(lines) * count for lines, count in batches)) as advance:
            for lines, count in batches:
                yield lines, count
                advance(len(lines) * count)

    return Feed(tokenizer, announced, " ")


def make_feed(recipe: Recipe, text: TrainingText) -> Feed:
    """Both feeds give the same tokenizer."""
    return (feed_words if works_word_by_word(recipe) and text.is_spaced() else feed_lines)(recipe, text)
