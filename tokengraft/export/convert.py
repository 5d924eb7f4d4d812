from tokengraft.vocab.formats.sentencepiece import tokenizer_json

__all__ = ["tokenizer_json"]
