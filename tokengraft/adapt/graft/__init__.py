"""Putting learnt pieces in a base's ids, checking the promises, and writing the folder."""
