"""A corpus as the learner takes it: counted and filtered."""

import json
from dataclasses import dataclass

import pyarrow as pa
from pydantic import BaseModel

from tokengraft.corpus.count.filtering import Summary
from tokengraft.corpus.count.spacing import with_whitespace
from tokengraft.corpus.countfile import COLUMNS
from tokengraft.storage.store import Artifact, Store


@dataclass
class Corpus:
    """All of it depends on the text alone, and not on its form, order or sharding."""

    words: pa.Table  # word, count, starts; sorted. `starts` is false for a part that follows a cut.
    characters: dict[str, int]  # those that may be learnt
    held_out: list[str]
    sample: list[str]
    summary: Summary
    spacing: pa.Table | None = None  # first, tabbed and last, for each row of `words`

    def as_written(self) -> pa.Table:
        """The words as `text` and `count`, with the whitespace that a piece could hold: " cat", "The", " sat.\\n"."""
        return with_whitespace(self.words, self.spacing)


class CorpusRef(BaseModel):
    words: Artifact
    characters: Artifact
    held_out: Artifact | None
    sample: Artifact | None
    summary: Summary


def load_corpus(store: Store, ref: CorpusRef) -> Corpus:
    held_out, sample = (store.read(x).decode().split("\n") if x else [] for x in (ref.held_out, ref.sample))
    words = pa.ipc.open_file(store.read(ref.words)).read_all().replace_schema_metadata().combine_chunks()
    characters, spacing = json.loads(store.read(ref.characters)), words.drop_columns(COLUMNS.names)
    return Corpus(words.select(COLUMNS.names), characters, held_out, sample, ref.summary, spacing)
