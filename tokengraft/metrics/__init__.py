"""What a vocabulary holds, and how many tokens it spends."""
