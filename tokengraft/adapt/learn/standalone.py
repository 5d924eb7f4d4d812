"""An ordinary SentencePiece model from counted words, with no base."""

from tokengraft.adapt.learn.pre_tokens import spaced_words
from tokengraft.corpus.count.prepare import Corpus
from tokengraft.errors import TokengraftError
from tokengraft.vocab.sentencepiece import parse_model
from tokengraft.vocab.trainer import train_sentencepiece

DEFAULT_SIZE = 32_000
ALPHABET_COVERAGE = 0.9995  # SentencePiece's own default
_RESERVED = 4  # <unk>, <s>, </s> and ▁
# Unigram's sums depend on the number of threads, so it does not follow the machine.
_OPTIONS = {"input_format": "tsv", "hard_vocab_limit": False, "split_digits": True, "num_threads": 4}


def is_standalone(content: bytes) -> bool:
    """Whether `train_standalone` wrote this model. The trainer records its options and paths in it."""
    spec = parse_model(content)[0].trainer_spec
    recorded = _OPTIONS | {"input": ["corpus.txt"], "model_prefix": "trained"}
    return all(getattr(spec, name) == value for name, value in recorded.items())


def train_standalone(corpus: Corpus, size: int, model_type: str = "bpe") -> bytes:
    """A model of at most `size` pieces. It normalizes nothing, so that its pieces fit any base."""
    if not any(map(str.isalpha, corpus.characters)):
        raise TokengraftError("The corpus offers nothing to learn: no letter occurs often enough. Give more text.")
    words = spaced_words(corpus)
    counts = [count for char, count in words.characters.items() if char != " "]
    total = sum(words.characters.values())
    # The alphabet may take half of the ids. Rarer characters are unknown, as in any such model.
    fitting = 1 - sum(counts[max(0, size - _RESERVED) // 2 :]) / total
    coverage = 1.0 if fitting == 1 else min(fitting, ALPHABET_COVERAGE)
    if coverage < 0.98:  # the least that the trainer takes
        raise TokengraftError(
            f"{size:,} pieces are too few for the corpus's {len(counts):,} characters. Raise --vocab-size."
        )
    return train_sentencepiece(
        map("{}\t{}".format, map(str.strip, words.texts), words.counts.tolist()),
        model_type=model_type,
        vocab_size=size,
        character_coverage=coverage,
        normalization_rule_name="identity",
        **_OPTIONS,
    )
