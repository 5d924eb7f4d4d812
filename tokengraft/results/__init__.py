"""What the jobs share: fetching a base, and publishing a result with its lineage and its card."""
