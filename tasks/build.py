"""The filter and train stages of a build."""

import json

from pydantic import BaseModel

from tokengraft.corpus.count.filtering import MAX_LISTED, Dropped, filter_characters
from tokengraft.scratch.recipe import Recipe
from tokengraft.scratch.text import TrainingText
from tokengraft.scratch.train import train
from tokengraft.storage.store import Artifact, Store
from tokengraft.tasks.caching import stage
from tokengraft.tasks.text import stored_lines


class Filtered(BaseModel):
    characters: Artifact
    dropped_characters: int
    dropped: list[Dropped]


class Built(BaseModel):
    files: dict[str, Artifact]
    vocabulary_size: int
    scripts: dict[str, int]
    notes: list[str]


@stage("filter")
def filter_text(store: Store, text: Artifact, held_out: Artifact | None, least: int) -> Filtered:
    """Find the characters that are not to be learnt."""
    lines = frozenset(map(str.encode, stored_lines(store, held_out)))
    with store.local(text) as path:
        characters, dropped = filter_characters(TrainingText(path, lines).count_characters(), least)
    kept = store.put(json.dumps(sorted(characters)).encode())
    return Filtered(characters=kept, dropped_characters=len(dropped), dropped=dropped[:MAX_LISTED])


@stage("train")
def train_by_recipe(
    store: Store, recipe: Recipe, text: Artifact, held_out: Artifact | None, characters: Artifact | None
) -> Built:
    """Train a tokenizer from scratch."""
    lines = list(stored_lines(store, held_out))
    with store.local(text) as path:
        trained = train(recipe, path, lines, json.loads(store.read(characters)) if characters else None)
    return Built(**vars(trained) | {"files": store.put_all(trained.files)})
