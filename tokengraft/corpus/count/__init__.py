"""From lines of text to counted and filtered words."""
