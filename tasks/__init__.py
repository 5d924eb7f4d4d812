"""The stages that several flows share, as Prefect tasks: each is a cache key and one call into a job's `stages`."""
