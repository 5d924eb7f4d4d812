"""A base as every job fetches it, and the steps that made it, with their tables of ids.

Each result holds all its steps, so the folders between can go.
"""

import csv
import hashlib
import io
import json
import re
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from typing import Any

from pydantic import BaseModel, ValidationError

from tokengraft.corpus.stages import stored_lines
from tokengraft.errors import TokengraftError
from tokengraft.metrics.models import Metrics
from tokengraft.metrics.tokens import measure
from tokengraft.output.ownership import REPORT, parse_report
from tokengraft.report import summary
from tokengraft.report.models import Report, Step
from tokengraft.report.tables import legible
from tokengraft.report.verdict import verdict
from tokengraft.storage.store import Artifact, Artifacts, Store
from tokengraft.vocab.load import LoadedTokenizer, learning_files, load
from tokengraft.vocab.names import ID_MAP, TABLE, archived, is_table, short_name
from tokengraft.vocab.numbering import with_roles
from tokengraft.vocab.source import ModelFolder, fetch_from, folder_of, stands_alone

_WRITER = {TABLE: "adapt", ID_MAP: "trim"}
_ROW = re.compile(rb'^(?:\xef\xbb\xbf)?[ "]*(\d{1,9})[ "]*[,;\t|][ "]*(\d{1,9})', re.MULTILINE)


def vocabulary_digest(tokens: LoadedTokenizer) -> str:
    return hashlib.sha256(json.dumps(sorted(tokens.pieces.items())).encode()).hexdigest()


def _source(location: str | None, revision: str | None) -> dict[str, str | None]:
    repo, _, commit = (revision or "").partition("@")
    return {"source": repo or location, "commit": commit or None}


def own_steps(report: Report) -> list[Step]:
    """The run that made the vocabulary, and the one that gave it a model."""
    steps = []
    if report.kind != "weights":
        step = Step(kind=report.kind, **_source(report.base, report.base_revision), change=summary.headline(report))
        if report.trim:
            step.scripts, step.whole_scripts = report.trim.scripts, report.trim.whole_scripts
        elif report.kind == "adapt":
            step.replacement_languages, step.target_languages = report.replacement_languages, report.target_languages
            step.phrases, step.join_marks = (bool(report.settings.get(key)) for key in ("phrases", "join_marks"))
            step.added_tokens = list(report.added_tokens)
        if "base_vocabulary" in report.digests:
            step.base_vocabulary = report.digests["base_vocabulary"]
        steps.append(step)
    if weights := report.weights:
        kind, change = "weights", summary.new_rows(weights)
        if trained := weights.distillation:
            said = f"Distilled on {trained.best_tokens:,} tokens." if trained.best_tokens else "Training did not help."
            kind, change = "distill", f"{change} {said}"
        steps.append(Step(kind=kind, **_source(weights.checkpoint, weights.revision), change=change))
    found = verdict(report)
    steps[-1].measured = f"{found.gain} {found.cost}"
    return steps


def earlier_steps(report: Report) -> list[Step]:
    """Those that made the report's base."""
    own = [n for n, step in enumerate(report.lineage) if step.kind == report.kind]
    return report.lineage[: own[-1]] if own else []


def report_in(folder: ModelFolder) -> dict[str, Any]:
    """The report of ours in any folder, on the hub too, or {}."""
    return (parse_report(folder.read(REPORT), folder.location) if REPORT in folder.names else None) or {}


def lineage_in(folder: ModelFolder) -> list[Step]:
    """Empty unless the folder is a result. A report of an earlier release knows only its own steps."""
    with suppress(ValidationError):  # a damaged report takes nothing from the model beside it
        if (stored := report_in(folder)) and stored.get("kind") != "comparison":
            report = Report.model_validate(stored)
            return report.lineage or own_steps(report)
    return []


def table_names(steps: Sequence[Step], kind: str) -> list[str]:
    """The table of each step of one kind, in a folder with this lineage. Only the last has the plain name."""
    (name,) = (name for name, writer in _WRITER.items() if writer == kind)
    numbers = [n for n, step in enumerate(steps, 1) if step.kind == kind]
    return [name if n == numbers[-1] else archived(name, n) for n in numbers]


def inherited_tables(steps: Sequence[Step], kind: str, names: Collection[str]) -> dict[str, str]:
    """The new name of each of a base's tables, after a further step of this kind."""
    later = [*steps, Step(kind=kind)]
    renamed: dict[str, str] = {}
    for writer in _WRITER.values():
        renamed |= dict(zip(table_names(steps, writer), table_names(later, writer), strict=False))
    return {old: new for old, new in renamed.items() if old in names}


def write_id_map(kept: Sequence[int], pieces: Mapping[int, str]) -> bytes:
    table = io.StringIO()
    writer = csv.writer(table)
    writer.writerow(["new_id", "old_id", "piece"])
    # The quote keeps a spreadsheet from running a piece as a formula.
    writer.writerows(
        [new, old, re.sub(r"^(?=\s*[-=+@])", "'", legible(pieces.get(old, "")))] for new, old in enumerate(kept)
    )
    return table.getvalue().encode()


def read_id_map(content: bytes) -> list[int]:
    rows = sorted((int(new), int(old)) for new, old in _ROW.findall(content.replace(b"\r", b"\n")))
    if not rows or [new for new, _ in rows] != list(range(len(rows))):
        raise TokengraftError(
            f"{ID_MAP} is damaged: it should be CSV in UTF-8, with each new id once and then its old id. "
            "Run `tokenizer trim` again."
        )
    return [old for _, old in rows]


def renumbered_table(content: bytes, kept: Sequence[int]) -> tuple[bytes, list[int]]:
    """An adaptation's replaced_ids.csv in the ids of a trimming of it, and those ids."""
    new_ids, table = {old: new for new, old in enumerate(kept)}, io.StringIO()
    damaged = TokengraftError(f"The base's {TABLE} should be UTF-8 CSV with the column id first. Mend or remove it.")
    try:
        text = content.decode("utf-8-sig")
        if not (start := re.search(r'(?im)^[ "]*id[ "]*([,;\t|])', text)):
            raise damaged
        header, *rows = csv.reader(io.StringIO(text[start.start() :], newline=""), delimiter=start[1])
        rows = [row for row in rows if "".join(row).strip() and int(row[0]) in new_ids]
    except (ValueError, csv.Error) as error:
        raise damaged from error
    ids = [new_ids[int(row[0])] for row in rows]
    csv.writer(table).writerows([header, *([i, *row[1:]] for i, row in zip(ids, rows, strict=True))])
    return table.getvalue().encode(), ids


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
