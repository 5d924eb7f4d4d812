"""The steps of an adaptation on plain files, which the cached stages and the single-stage commands share."""

import hashlib
import json
from collections.abc import Mapping
from pathlib import PurePosixPath
from typing import Any

from tokengraft.export.folder import check_exportable, export
from tokengraft.graft.promises import changed_ids
from tokengraft.measure.analysis import analyze
from tokengraft.settings import Goal
from tokengraft.settings.languages import AUTO
from tokengraft.vocab.load import load_vocabulary
from tokengraft.vocab.scripts import count_by_script
from tokengraft.vocab.slots import evictable, no_slots_error
from tokengraft.vocab.source import JSON, MODEL_NAMES
from tokengraft.vocab.vocabulary import Vocabulary

Report = dict[str, Any]
ROWS_NOTE = (
    "The model's rows for the {:,} changed ids need new values before it can use this tokenizer. "
    "--weights or `tokenizer weights` writes them."
)


def short_name(location: str) -> str:
    """`org/gemma`, `models/gemma/tokenizer.model` and `gemma.model` are all `gemma`."""
    path = PurePosixPath(location)
    name = path.parent.name if path.name in (JSON, *MODEL_NAMES) else path.name
    return name.removesuffix(".model").removesuffix(".json").lstrip(".") or "base"


def digest_of(files: Mapping[str, str]) -> str:
    """One digest for a set of files, given theirs."""
    return hashlib.sha256(json.dumps(files, sort_keys=True).encode()).hexdigest()


def load_base(files: Mapping[str, bytes], goal: Goal) -> Vocabulary:
    """The base's vocabulary. A goal that it cannot meet is refused here, before any corpus is read."""
    base = load_vocabulary(files)
    check_exportable(files, base, phrases=goal.phrases, grow=goal.grow)
    named = goal.goal().replacement_languages
    if named and AUTO not in named and not goal.grow and not evictable(base, named):
        raise no_slots_error(base, named)
    return base


def describe_base(base: Vocabulary) -> Report:
    return {
        "model": {"type": base.kind, "habits": vars(base.habits)},
        "scripts": count_by_script(base.texts),
        "file": base.file_name,
    }


def export_described(
    files: Mapping[str, bytes], base: Vocabulary, adapted: Vocabulary, *, gguf: bool
) -> tuple[dict[str, bytes], Report]:
    """The result's files, and what the report says of them."""
    exported = export(files, base, adapted)
    if gguf:
        from tokengraft.export.gguf import vocabulary_gguf

        exported.files["tokenizer.gguf"] = vocabulary_gguf(exported.files)
    return exported.files, {
        "vocabulary_size": len(adapted.pieces),
        "scripts": count_by_script(adapted.texts),
        "learnt": analyze(adapted, changed_ids(base, adapted)),
        "checks": exported.checks,
        "notes": exported.notes,
    }


def assemble_report(location: str, base: Report, replacement: Report, exported: Report, **rest: Any) -> Report:
    """`rest` holds what only some runs have, such as the corpus, an evaluation or weights."""
    absent = dict.fromkeys(("corpus", "evaluation", "weights", "changed_ids"))
    rows = [] if rest.get("weights") else [ROWS_NOTE.format(replacement["pieces"]["new"])]
    return {
        "kind": "adapt",
        "name": short_name(location),
        "base": location,
        "model": base["model"],
        "vocabulary_size": exported["vocabulary_size"],
        **{key: replacement[key] for key in ("replacement_languages", "target_languages", "pieces")},
        "checks": replacement["checks"] + exported["checks"],
        "notes": [*replacement["notes"], *exported["notes"], *rows],
        "scripts": {"before": base["scripts"], "after": exported["scripts"]},
        "learnt": exported["learnt"],
        **absent,
        **rest,
    }
