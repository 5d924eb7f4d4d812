"""The stages of training from scratch: filter (if the recipe asks) ─► train ─► evaluate."""

import json

from pydantic import BaseModel

from tokengraft.corpus.count.filtering import MAX_LISTED, filter_characters
from tokengraft.corpus.stages import stored_lines
from tokengraft.metrics.excerpts import cut_sentences
from tokengraft.metrics.models import Metrics, Sample
from tokengraft.report.models import Corpus
from tokengraft.results.base import evaluate_files
from tokengraft.scratch.recipe import Recipe
from tokengraft.scratch.text import TrainingText
from tokengraft.scratch.train import train
from tokengraft.storage.store import Artifact, Artifacts, Store
from tokengraft.vocab.load import encoder_in


class Filtered(BaseModel):
    characters: Artifact
    summary: Corpus


class Built(BaseModel):
    files: Artifacts
    vocabulary_size: int
    scripts: dict[str, int]
    notes: list[str]
    samples: list[Sample]


def filter_text(store: Store, text: Artifact, held_out: Artifact | None, least: int) -> Filtered:
    """Find the characters that are not to be learnt."""
    lines = frozenset(map(str.encode, stored_lines(store, held_out)))
    with store.local(text) as path:
        characters, dropped = filter_characters(TrainingText(path, lines).count_characters(), least)
    summary = Corpus(dropped_characters=len(dropped), dropped=dropped[:MAX_LISTED])
    return Filtered(characters=store.put(json.dumps(sorted(characters)).encode()), summary=summary)


def train_by_recipe(
    store: Store, recipe: Recipe, text: Artifact, held_out: Artifact | None, filtered: Filtered | None
) -> Built:
    """Train a tokenizer from scratch."""
    lines = list(stored_lines(store, held_out))
    with store.local(text) as path:
        trained = train(recipe, path, lines, json.loads(store.read(filtered.characters)) if filtered else None)
    samples = cut_sentences(encoder_in(trained.files), stored_lines(store, text))
    return Built(**vars(trained) | {"files": store.put_all(trained.files)}, samples=samples)


def evaluate_built(store: Store, built: Built, text: Artifact) -> Metrics:
    """Measure the new tokenizer."""
    return evaluate_files(store, built.files, text)
