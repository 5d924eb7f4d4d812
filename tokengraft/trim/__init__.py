"""Trimming: keeping a subset of the pieces, renumbered in order."""
