"""The download stage. Text that is only counted is never copied: the count stage streams it from where it lies."""

from typing import Literal

from tokengraft.corpus.read.digests import Part, identify
from tokengraft.corpus.read.readers import store_text
from tokengraft.corpus.read.sources import Listing
from tokengraft.storage.store import Artifact, Store
from tokengraft.tasks.caching import stage

# The two share a name, so their last argument keeps their cache keys apart.


@stage("download")
def identify_files(store: Store, files: Listing, _gives: Literal["digests"] = "digests") -> list[Part]:
    """Name each shard of the corpus by its content."""
    return identify(store, files.shards)


@stage("download")
def gather_text(store: Store, files: Listing, _gives: Literal["text"] = "text") -> Artifact:
    """Copy the lines of a text into the store."""
    return store_text(store, files)
