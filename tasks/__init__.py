"""Prefect tasks, one file a stage: a cache key, a call into the library, an artifact."""
