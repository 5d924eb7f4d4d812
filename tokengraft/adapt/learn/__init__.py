"""Learning new pieces on top of a base vocabulary."""
