"""A run's output folder: publishing it whole, its version history, and pruning the store behind it."""
