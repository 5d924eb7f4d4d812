"""Putting learnt pieces in a base's ids, and checking the promises."""
