"""The fetch stage."""

from tokengraft.storage.store import Artifact, Store
from tokengraft.tasks.caching import uncached
from tokengraft.vocab.source import fetch_tokenizer


@uncached("fetch")
def fetch_base(store: Store, location: str) -> dict[str, Artifact]:
    """A base's tokenizer files and configs. They are small, and only reading them shows whether they changed."""
    return store.put_all(fetch_tokenizer(location))
