"""The kinds of vocabulary, by the name that reports give as a model's type."""

from tokengraft.vocab.bytelevel import ByteLevelVocabulary
from tokengraft.vocab.sentencepiece import SentencePieceVocabulary
from tokengraft.vocab.vocabulary import Vocabulary
from tokengraft.vocab.wordpiece import WordPieceVocabulary

KINDS: dict[str, type[Vocabulary]] = {
    "bpe": SentencePieceVocabulary,
    "unigram": SentencePieceVocabulary,
    "byte-level": ByteLevelVocabulary,
    "wordpiece": WordPieceVocabulary,
}
