"""The steps from the first base to a result. Each result holds them all, so the folders between can go."""

import hashlib
import json
from collections.abc import Collection, Sequence
from contextlib import suppress
from typing import Any

from pydantic import ValidationError

from tokengraft.output.ownership import REPORT, parse_report
from tokengraft.report import summary
from tokengraft.report.models import Report, Step
from tokengraft.report.verdict import verdict
from tokengraft.vocab.load import LoadedTokenizer
from tokengraft.vocab.names import ID_MAP, TABLE, archived
from tokengraft.vocab.source import ModelFolder

_WRITER = {TABLE: "adapt", ID_MAP: "trim"}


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
        if weights.distillation:
            kind, change = "distill", f"{change} Distilled on {weights.distillation.tokens:,} tokens."
        steps.append(Step(kind=kind, **_source(weights.checkpoint, weights.revision), change=change))
    said = verdict(report)
    steps[-1].measured = f"{said.gain} {said.cost}"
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
