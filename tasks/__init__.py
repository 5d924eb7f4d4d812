"""The stages as Prefect tasks: each is a cache key and one call into a job's `stages`."""
