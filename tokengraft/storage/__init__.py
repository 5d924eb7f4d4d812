"""Where files lie: local paths, S3, the hub and the content-addressed store."""
