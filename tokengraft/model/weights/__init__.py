"""Embedding rows for an adapted tokenizer."""
