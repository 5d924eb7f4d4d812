"""What a trainer of the tokenizers library is fed.

Most of its time goes into normalizing and pre-tokenizing the same words over and over. Where a recipe allows, that is
done once for each distinct word here. The trainer takes no counts, so it is fed each pre-token as often as it occurs.
"""

from collections.abc import Callable, Iterable
from typing import NamedTuple

from tokenizers import PreTokenizedString, Tokenizer, pre_tokenizers

from tokengraft.progress import working
from tokengraft.scratch.recipe import Recipe
from tokengraft.scratch.text import MAX_LINE, TrainingText

_BY_CHARACTER = {"BertNormalizer", "Lowercase", "NFC", "NFD", "NFKC", "NFKD", "Nmt", "StripAccents"}
_AT_WHITESPACE = {"BertPreTokenizer", "Whitespace", "WhitespaceSplit"}
_WORDS_A_LINE = 100

Batch = tuple[list[str], int]  # lines, and how often each occurs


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
