"""Adapting: learning pieces from a corpus, and putting them in a base's ids."""
