"""Training a tokenizer from scratch."""

from typing import Any

from prefect import flow

from tokengraft.scratch.settings import BuildSettings


@flow(name="build")
def build(settings: BuildSettings) -> dict[str, Any]:
    """Train a tokenizer from scratch, by a recipe."""
    raise NotImplementedError
