"""Judging a tokenizer's handling of text by what it does to probes, since one rule can be written in many ways."""

import random
from functools import cache

import regex
from tokenizers import Tokenizer

from tokengraft.vocab.patterns import patterns_of
from tokengraft.vocab.tokenizer_json import Document, backend

LLAMA3_PATTERN = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}"
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
QWEN_PATTERN = LLAMA3_PATTERN.replace("{1,3}", "")
# One or two of everything that published patterns tell apart, other than marks.
_PARTS = [*" \n\t\xa0aéЯ中あ한ก1٣²'.,(_/$-。«😀ﬁ", "  ", "\r\n", "the", "Ab", "AB", "12345", "'s", "'LL"]


def split_patterns(document: Document) -> list[str]:
    return patterns_of(document.get("pre_tokenizer") or {})


def probes() -> list[str]:
    """Short texts with every kind of character beside every other, the shortest first."""
    chance = random.Random(0)
    pairs = [f"a{left}{right}" for left in _PARTS for right in _PARTS]
    return sorted(dict.fromkeys([*pairs, *("".join(chance.choices(_PARTS, k=n)) for n in (3, 4, 7) * 500)]), key=len)


def splitter(document: Document) -> Tokenizer:
    """The document's normalizer and pre-tokenizer, without the cost of loading its pieces."""
    empty: Document = {"type": "BPE", "vocab": {}, "merges": []}
    return backend({part: document.get(part) for part in ("normalizer", "pre_tokenizer")} | {"model": empty})


def cuts(tokenizer: Tokenizer, text: str) -> list[str]:
    """The parts of a text that no piece can span, as the vocabulary spells them."""
    text = tokenizer.normalizer.normalize_str(text) if tokenizer.normalizer else text
    return [part for part, _ in tokenizer.pre_tokenizer.pre_tokenize_str(text)] if tokenizer.pre_tokenizer else [text]


@cache
def marked_words(*, joiners: bool = True) -> list[str]:
    """Each combining mark between two letters of its script, and with `joiners`, ZWNJ and ZWJ likewise."""
    # A mark is tried with the last letter before it in Unicode, and the general accents with x.
    every = "".join(map(chr, range(0x20000))).replace("\u02ff", "x")
    runs = [(run[0], regex.findall(r"\p{M}", run)) for run in regex.findall(r"\p{L}\P{L}+", every)]
    more = "\u200c\u200d" if joiners else ""
    inside = [(letter, mark) for letter, marks in runs if marks for mark in [*marks, *more]]
    # With the x, a word in letters that the library does not know yet is cut, and not taken for punctuation.
    return [f"{letter}{mark}{letter}x" for letter, mark in inside]


def whole_words(document: Document, *, joiners: bool = True) -> set[str]:
    """Those of the marked words that the pre-tokenizer does not cut."""
    tokenizer = splitter({"pre_tokenizer": document.get("pre_tokenizer")})
    return {word for word in marked_words(joiners=joiners) if len(cuts(tokenizer, word)) == 1}
