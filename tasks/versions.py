"""The stages of a retraining that look at its history and add to it."""

import hashlib
import json
from collections.abc import Mapping
from typing import Any

from pydantic_core import to_jsonable_python

from tokengraft.corpus.read.sources import fingerprint
from tokengraft.output.history import History
from tokengraft.settings import Settings
from tokengraft.settings.corpus import ReadOptions
from tokengraft.storage.locations import accessing, filesystem
from tokengraft.storage.store import Artifact, Store
from tokengraft.tasks.caching import uncached
from tokengraft.weights.checkpoint import Checkpoint

# These say where things are. What is there has a digest of its own.
_PLACES = {"original", "training_data", "test_text", "keep_text", "add_pieces", "checkpoint", "output"}
_MACHINERY = {"store", "dask", "hf_token_block", "evaluate"}


def digest_inputs(settings: Settings, *inputs: Any) -> str:
    """Defaults are left out, so that a setting added by a later release is not taken for a change."""
    chosen = settings.model_dump(mode="json", exclude=_PLACES | _MACHINERY, exclude_defaults=True)
    identity = [chosen | settings.goal().model_dump(exclude_defaults=True), to_jsonable_python(inputs)]
    return hashlib.sha256(json.dumps(identity, sort_keys=True).encode()).hexdigest()


@uncached("fingerprint")
def fingerprint_texts(_store: Store, settings: Settings) -> list[str | None]:
    """Look at the corpus and the other texts without reading them."""
    texts = (settings.training_data, settings.test_text, settings.keep_text)
    marks = [fingerprint(sources, settings.reading) if sources else None for sources in texts]
    return [*marks, fingerprint([settings.add_pieces], ReadOptions()) if settings.add_pieces else None]


@uncached("fingerprint weights")
def fingerprint_weights(_store: Store, checkpoint: str) -> str:
    return Checkpoint(checkpoint).fingerprint()


@uncached("history")
def open_history(_store: Store, output: str) -> History:
    """Read an output's history, and finish what a killed run left undone."""
    history = History(output)
    history.require_ours()
    history.settle()
    return history


def tokenizer_only(files: Mapping[str, Any]) -> list[str]:
    return [name for name in files if name.endswith((".model", ".json")) and name != "report.json"]


@uncached("fetch previous")
def fetch_latest(store: Store, history: History) -> dict[str, Artifact] | None:
    """The latest version's tokenizer. It comes from the output, as the store may be new or pruned."""
    if not history.latest:
        return None
    history.require_intact(history.latest)
    fs, root = filesystem(folder := history.folder(history.latest))
    with accessing(folder):
        files = {name: fs.cat_file(f"{root}/{name}") for name in tokenizer_only(history.latest.files)}
    return store.put_all(files)
