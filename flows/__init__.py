"""Prefect flows: wiring, and the tasks that only one of them has."""
