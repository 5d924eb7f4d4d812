"""The symbols that merging starts from, found ahead of training and at a small part of its cost.

The library numbers `##x` and `x</w>` in the order of a hash table, and breaks ties between merges by those numbers.
Handing it these symbols in a fixed order is what makes WordPiece and word-end BPE repeatable.
"""

import unicodedata
from collections import Counter
from dataclasses import dataclass

import numpy as np
from tokenizers import Tokenizer, models, pre_tokenizers, trainers

from tokengraft.errors import TokengraftError
from tokengraft.scratch.catalog import Options
from tokengraft.scratch.feed import Feed
from tokengraft.scratch.recipe import Recipe

AIMED_COVERAGE = 0.9995  # SentencePiece's default. The ids that a rarer character would take are left for merges.
LEAST_COVERAGE = 0.95
_CODES = 0x110000
_CLASSES = "ZLMNPSC"  # Unicode's major categories


def too_small(size: int, needed: int) -> TokengraftError:
    return TokengraftError(
        f"A vocabulary size of {size:,} is too small: the alphabet and the special tokens alone need {needed:,} ids. "
        f"Raise --vocab-size to at least {needed:,}."
    )


def initial_alphabet(recipe: Recipe) -> list[str]:
    every_byte = pre_tokenizers.ByteLevel.alphabet() if recipe.is_byte_level else []
    return sorted({*every_byte, *recipe.trainer.get("initial_alphabet", [])})


def character_of(symbol: str, marks: Options) -> str:
    """A token without the affixes in `marks`."""
    stem = symbol.removesuffix(marks.get("end_of_word_suffix", "")) or symbol
    return stem.removeprefix(marks.get("continuing_subword_prefix", "")) or stem


def _around(text: str, position: int, gap: str) -> str:
    """From the gap before a position to the gap after it, within its line. The text starts and ends with a newline."""
    start, end = text.rfind("\n", 0, position) + 1, text.find("\n", position)
    return text[start:position].rpartition(gap)[2] + text[position:end].partition(gap)[0]


def _scan(feed: Feed) -> tuple[list[str], dict[str, int]]:
    """A few words that show each character between each kind of neighbour that it has, and the characters' counts."""
    counts, classes, seen = np.zeros(_CODES, np.int64), np.zeros(_CODES, np.uint8), np.zeros(_CODES << 6, bool)
    examples: set[str] = set()
    for lines, weight in feed.batches("Finding the alphabet"):
        text = "\n".join(["", *lines, ""])
        codes = np.frombuffer(text.encode("utf-32-le"), np.int32)
        found = np.bincount(codes)
        for char in map(chr, np.flatnonzero((found > 0) & (counts[: len(found)] == 0))):
            classes[ord(char)] = 0 if char.isspace() else _CLASSES.index(unicodedata.category(char)[0])
        counts[: len(found)] += found * weight
        kinds = classes.take(codes)
        contexts = codes[1:-1] << 6 | (kinds[:-2] << 3 | kinds[2:])
        if len(fresh := np.flatnonzero(~seen.take(contexts))):
            new, first = np.unique(contexts[fresh], return_index=True)
            seen[new] = True
            examples.update(_around(text, position + 1, feed.gap) for position in fresh[first].tolist())
    return list(examples), {chr(code): int(counts[code]) for code in np.flatnonzero(counts) if chr(code) != "\n"}


@dataclass
class Alphabet:
    symbols: list[str]  # the characters, and their forms with affixes
    characters: Counter[str]  # as the model sees them, after normalizing
    coverage: float = 1.0


def find_alphabet(recipe: Recipe, feed: Feed) -> Alphabet:
    examples, counts = _scan(feed)
    normalizer, splitter = feed.tokenizer.normalizer, feed.tokenizer.pre_tokenizer
    tokenizer = Tokenizer(models.BPE())
    tokenizer.normalizer, tokenizer.pre_tokenizer = normalizer, splitter
    options = recipe.affixes | {"initial_alphabet": initial_alphabet(recipe)}
    tokenizer.train_from_iterator(examples, trainers.BpeTrainer(vocab_size=0, show_progress=False, **options))
    symbols = sorted(tokenizer.get_vocab())
    characters = Counter({symbol: 0 for symbol in symbols if len(symbol) == 1})
    for char, count in counts.items():
        normalized = normalizer.normalize_str(char) if normalizer else char
        for part in "".join(word for word, _ in splitter.pre_tokenize_str(normalized)) if splitter else normalized:
            if part in characters:
                characters[part] += count
    return Alphabet(symbols, characters)


def limit_alphabet(recipe: Recipe, alphabet: Alphabet) -> Alphabet:
    """The commonest characters, as far as `trainer.limit_alphabet` and `filter.fit_alphabet` ask."""
    required, marks, total = initial_alphabet(recipe), recipe.affixes, alphabet.characters.total() or 1
    ranked = list(dict.fromkeys([*required, *(char for char, _ in alphabet.characters.most_common())]))
    covered = np.cumsum([0, *(alphabet.characters[char] for char in ranked)]) / total

    def first(count: int) -> Alphabet:
        kept = Counter({char: alphabet.characters[char] for char in ranked[: max(count, len(required))]})
        symbols = [symbol for symbol in alphabet.symbols if character_of(symbol, marks) in kept]
        return Alphabet(symbols, kept, float(covered[len(kept)]))

    limited, room = first(recipe.trainer.get("limit_alphabet", len(ranked))), recipe.vocab_size - len(recipe.specials)
    if len(limited.symbols) <= room or not recipe.filter.get("fit_alphabet"):
        return limited
    forms = 2 ** len(marks)
    least, aimed = (int(np.searchsorted(covered, share)) for share in (LEAST_COVERAGE, AIMED_COVERAGE))
    if room < least * forms:
        raise too_small(recipe.vocab_size, len(recipe.specials) + min(least * forms, len(limited.symbols)))
    return first(min(aimed, room // forms, len(limited.characters)))
