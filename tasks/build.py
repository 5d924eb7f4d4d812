"""The train stage of a build."""

import json

from pydantic import BaseModel

from tokengraft.scratch.recipe import Recipe
from tokengraft.scratch.train import train
from tokengraft.store import Artifact, Store
from tokengraft.tasks.caching import stage


class Built(BaseModel):
    files: dict[str, Artifact]
    vocabulary_size: int
    scripts: dict[str, int]
    notes: list[str]


@stage("train")
def train_by_recipe(
    store: Store, recipe: Recipe, text: Artifact, held_out: Artifact | None, characters: Artifact | None
) -> Built:
    """Train a tokenizer from scratch."""
    lines = store.read(held_out).decode().split("\n") if held_out else []
    with store.local(text) as path:
        trained = train(recipe, path, lines, json.loads(store.read(characters)) if characters else None)
    return Built(**vars(trained) | {"files": store.put_all(trained.files)})
