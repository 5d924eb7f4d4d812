"""A base as every job fetches it: its files in the store, and the steps that made it."""

from collections.abc import Sequence
from typing import Any

from pydantic import BaseModel

from tokengraft.corpus.stages import stored_lines
from tokengraft.metrics.models import Metrics
from tokengraft.metrics.tokens import measure
from tokengraft.report.models import Step
from tokengraft.results.lineage import inherited_tables, lineage_in, vocabulary_digest
from tokengraft.storage.store import Artifact, Artifacts, Store
from tokengraft.vocab.load import learning_files, load
from tokengraft.vocab.names import is_table, short_name
from tokengraft.vocab.numbering import with_roles
from tokengraft.vocab.source import fetch_from, folder_of, stands_alone


class Base(BaseModel):
    location: str
    name: str
    files: Artifacts
    tokenizer: Artifacts  # as much of them as decides what is learnt
    revision: str | None = None  # on the hub, `owner/name@commit`
    # Of a base that is itself a result:
    lineage: list[Step] = []
    tables: Artifacts = {}
    digest: str | None = None

    def in_report(self) -> dict[str, Any]:
        """A report's fields about its base. Publishing adds the report's own steps to the lineage."""
        return {"name": self.name, "base": self.location, "base_revision": self.revision, "lineage": self.lineage}

    def digests(self) -> dict[str, str]:
        return {"base_vocabulary": self.digest} if self.digest else {}

    def inherited(self, kind: str) -> Artifacts:
        """Its tables, by their names in the result of a further step."""
        return {new: self.tables[old] for old, new in inherited_tables(self.lineage, kind, self.tables).items()}


def fetch(store: Store, location: str, name: str | None = None, config_values: Sequence[str] = ()) -> Base:
    """Read a base's tokenizer files and configs. They are small, and only reading them shows whether they changed."""
    source, pointed = folder_of(location)
    fetched = with_roles(fetch_from(source, pointed, whole=True), config_values)
    files, tokenizer = store.put_all(fetched), store.put_all(learning_files(fetched))
    name = name or short_name(location)
    base = Base(location=location, name=name, files=files, tokenizer=tokenizer, revision=source.pinned)
    if not (pointed and stands_alone(source, pointed)) and (lineage := lineage_in(source)):
        base.lineage, base.digest = lineage, vocabulary_digest(load(fetched))
        base.tables = store.put_all({table: source.read(table) for table in filter(is_table, source.names)})
    return base


def evaluate_files(store: Store, files: Artifacts, text: Artifact) -> Metrics:
    """Measure one tokenizer on one text."""
    return measure(store.read_all(files), stored_lines(store, text))
