"""Writing the adapted tokenizer's folder."""
