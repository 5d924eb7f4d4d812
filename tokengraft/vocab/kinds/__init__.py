"""The kinds of vocabulary that can be adapted. A new one is a module here and an entry in `KINDS`."""

from tokengraft.vocab.kinds.bytelevel import ByteLevelVocabulary
from tokengraft.vocab.kinds.sentencepiece import SentencePieceVocabulary
from tokengraft.vocab.kinds.wordpiece import WordPieceVocabulary
from tokengraft.vocab.vocabulary import Vocabulary

KINDS: dict[str, type[Vocabulary]] = {
    "bpe": SentencePieceVocabulary,
    "unigram": SentencePieceVocabulary,
    "byte-level": ByteLevelVocabulary,
    "wordpiece": WordPieceVocabulary,
}
