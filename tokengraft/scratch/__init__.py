"""Training a tokenizer from scratch, by a recipe."""

BUILT_IN = ("bert", "gpt2", "xlnet", "char-bpe", "sentencepiece")
