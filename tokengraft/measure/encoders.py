"""The encoder of a tokenizer's files, or of a vocabulary."""

from collections.abc import Mapping

from tokengraft.vocab.bytelevel import ByteLevelVocabulary
from tokengraft.vocab.encoders import Encoder, SentencePieceEncoder, TokenizersEncoder
from tokengraft.vocab.names import JSON, model_name
from tokengraft.vocab.sentencepiece import SentencePieceVocabulary, parse_model
from tokengraft.vocab.tokenizer_json import backend, is_byte_level, read_json
from tokengraft.vocab.vocabulary import Vocabulary


def encoder_in(files: Mapping[str, bytes]) -> Encoder:
    name, document = model_name(list(files)), read_json(files, JSON)
    if name and not is_byte_level(document):
        return SentencePieceEncoder(parse_model(files[name])[1])
    return TokenizersEncoder(backend(files[JSON]), document)


def encoder_of(vocabulary: Vocabulary) -> Encoder:
    if isinstance(vocabulary, SentencePieceVocabulary):
        return SentencePieceEncoder(vocabulary.processor)
    assert isinstance(vocabulary, ByteLevelVocabulary)
    return TokenizersEncoder(vocabulary.tokenizer, vocabulary.document)
