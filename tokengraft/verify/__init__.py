"""Checking any model's folder, and restoring the tokenizer files that it lost."""
