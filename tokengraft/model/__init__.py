"""A model: its files, its embedding rows, and running it beside its base. Only running it imports torch."""
