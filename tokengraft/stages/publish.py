"""The last stage: the report is put together, and written with its page beside the result's files."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from tokengraft.measure.models import Evaluation
from tokengraft.measure.quality import Quality
from tokengraft.model.kinds import kind_of
from tokengraft.model.measuring import TURNED_OFF, not_measured
from tokengraft.output.local_paths import config_without_paths, short_names, without_paths
from tokengraft.output.ownership import already_published
from tokengraft.output.publish import publish_folder
from tokengraft.report.lineage import own_steps
from tokengraft.report.models import Corpus, Pieces, Report, Scripts
from tokengraft.report.page import render_comparison
from tokengraft.report.summary import PAGE
from tokengraft.settings import Goal, Settings
from tokengraft.stages.adapt import Base, Classified, Exported, Files, Replaced
from tokengraft.stages.corpus import CorpusRef, FileList
from tokengraft.stages.libraries import library_versions
from tokengraft.stages.sources import Gains
from tokengraft.stages.weights import ROWS_NOTE, ModelFiles
from tokengraft.stages.writing import CONFIGS, documents, write_result
from tokengraft.storage.store import Store
from tokengraft.trim.id_map import read_id_map, renumbered_table
from tokengraft.vocab.load import load
from tokengraft.vocab.names import CARD, CONFIG, ID_MAP, JSON, TABLE
from tokengraft.vocab.tokenizer_json import read_json


@dataclass
class Adaptation:
    """What the stages found for one base. A merge has no corpus."""

    settings: Goal
    base: Base
    classified: Classified
    replaced: Replaced
    exported: Exported
    evaluation: Evaluation
    weights: ModelFiles | None = None
    listing: FileList | None = None
    corpus: CorpusRef | None = None
    gains: Gains | None = None
    quality: Quality | None = None

    def files(self) -> Files:
        return self.base.inherited("adapt") | self.exported.files | (self.weights.files if self.weights else {})

    def _named_evaluation(self) -> Evaluation:
        """With the name of each source in place of its number."""
        evaluation = self.evaluation
        if not isinstance(self.settings, Settings) or not evaluation.after:
            return evaluation.model_copy(update={"text": None})
        tests, training = self.settings.test_text, self.settings.training_data
        given = tests or [source.name for source in (self.gains.sources if self.gains else [])]
        # Held-out lines that were not told apart have a name only if they are all of one source.
        names = short_names(given or training) if given or len(training) == 1 else [""]
        sources = [part.model_copy(update={"name": given[int(part.name) - 1]}) for part in evaluation.sources]
        targets = [part.model_copy(update={"name": names[int(part.name) - 1]}) for part in evaluation.targets]
        text = "test text" if tests else "held-out text"
        return evaluation.model_copy(update={"text": text, "sources": sources, "targets": targets})

    def report(self) -> Report:
        replacement, exported = self.replaced.replacement, self.exported
        by_name = json.dumps({name: file.digest for name, file in self.base.files.items()}, sort_keys=True)
        digests, corpus = {"base": hashlib.sha256(by_name.encode()).hexdigest()}, None
        if self.corpus and self.listing:
            digests["corpus"] = self.corpus.words.digest
            summary = self.corpus.summary
            corpus = Corpus(**dict(summary) | {"notes": summary.notes + self.listing.notes})
            if self.gains:
                corpus.sources = self.gains.sources
        rows = [] if self.weights else [ROWS_NOTE.format(replacement.pieces["new"] + len(exported.added_tokens))]
        if ID_MAP in self.base.tables:
            rows.append(f"{ID_MAP} is carried over from the trimming. The ids in {TABLE} have other pieces now.")
        return Report(
            kind="adapt",
            **self.base.in_report(),
            model=self.classified.model,
            vocabulary_size=exported.vocabulary_size,
            replacement_languages=replacement.replacement_languages,
            target_languages=replacement.target_languages,
            pieces=Pieces(**replacement.pieces),
            added_tokens=exported.added_tokens,
            checks=replacement.checks + exported.checks,
            notes=replacement.notes + (self.gains.notes if self.gains else []) + exported.notes + rows,
            scripts=Scripts(before=self.classified.scripts, after=exported.scripts),
            learnt=exported.learnt,
            corpus=corpus,
            evaluation=self._named_evaluation(),
            weights=self.weights.summary if self.weights else None,
            quality=self.quality or (not_measured(TURNED_OFF) if self.weights else None),
            new_ids=exported.new_ids,
            changed_ids=exported.changed_ids,
            settings=self.settings.model_dump(mode="json"),
            libraries=library_versions(),
            digests=digests | self.base.digests(),
        )


def publish_comparison(output: str, reports: list[dict[str, Any]], failures: dict[str, str]) -> dict[str, Any]:
    """Write the report that sets several bases side by side."""
    document = {"kind": "comparison", "bases": reports, "failures": failures}
    stored = without_paths(document)
    page = render_comparison([Report(**report) for report in stored["bases"]], stored["failures"])
    return publish_folder(output, {PAGE: page}, stored) | document


def _model_kind(store: Store, files: Files) -> str:
    if CONFIG not in files:
        return "absent"
    return kind_of(read_json({CONFIG: store.read(files[CONFIG])}, CONFIG), files) or "other"


def publish(
    store: Store,
    output: str,
    files: Files,
    report: Report,
    protected: Sequence[str] = (),
    previous: Files | None = None,
) -> tuple[dict[str, Any], bool]:
    """Returns the report as written, and whether the folder held this very result already.

    `previous` is the tokenizer of the version that the report's changed ids are against.
    """
    report = report.model_copy(update={"output": report.output or output})
    if report.kind == "adapt":
        report.model_kind = _model_kind(store, files)
    if previous and report.changed_ids:
        pieces = load({JSON: store.read(previous[JSON])}).pieces
        report.previous_pieces = [pieces.get(i, "") for i in report.changed_ids]
    report.lineage = [*report.lineage, *own_steps(report)]
    edited = {name: config_without_paths(store.read(files[name])) for name in CONFIGS if name in files}
    if report.trim and TABLE in files:
        kept = read_id_map(store.read(files[ID_MAP]))
        edited[TABLE], report.new_ids = renumbered_table(store.read(files[TABLE]), kept)
    files = files | store.put_all(edited)
    document, stored = documents(report)
    if there := already_published(output, {name: file.digest for name, file in files.items() if name != CARD}, stored):
        return there | document, True
    with store.local_all(files) as paths:
        return write_result(output, paths, report, protected), False
