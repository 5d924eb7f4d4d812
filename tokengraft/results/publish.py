"""The last stage: a result is written with its report, its page and its model card, and no local path."""

from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

from tokengraft.model.kinds import kind_of
from tokengraft.output.local_paths import config_without_paths, remember_paths, without_paths
from tokengraft.output.ownership import already_published, read_report
from tokengraft.output.publish import publish_folder
from tokengraft.report.models import Report
from tokengraft.report.page import render
from tokengraft.report.summary import PAGE
from tokengraft.results.base import own_steps, read_id_map, renumbered_table
from tokengraft.results.card import kept_card, render_card
from tokengraft.storage.store import Artifacts, Store, digest_at
from tokengraft.vocab.load import load
from tokengraft.vocab.names import CARD, CONFIG, ID_MAP, JSON, TABLE, TOKENIZER_CONFIG
from tokengraft.vocab.tokenizer_json import read_json

CONFIGS = (CONFIG, TOKENIZER_CONFIG)
CARD_NOTE = f"{CARD} is yours, so it was left as it is and may be out of date. Remove it to get a new model card."


def has_users_card(location: str) -> bool:
    """Whether the user wrote or edited the card of a result."""
    report = read_report(location)
    return bool(report) and digest_at(f"{location}/{CARD}") not in (None, (report or {}).get("files", {}).get(CARD))


def documents(report: Report) -> tuple[dict[str, Any], dict[str, Any]]:
    """The report as its run returns it, and as it is stored."""
    document = report.model_dump(mode="json")
    if locations := remember_paths(document):
        document["locations"] = locations
    return document, without_paths(document)


def write_result(
    output: str,
    files: Mapping[str, bytes | Path],
    report: Report,
    protected: Sequence[str] = (),
    *,
    users: Collection[str] = (),
    kept: Collection[str] = (),
    page: bool = True,
) -> dict[str, Any]:
    """Returns the report. `users` are the files that the user edited, and `kept` those that stay in the output."""
    if has_users_card(output):
        kept = [*kept, CARD]
    if CARD in (*users, *kept):
        report = report.model_copy(update={"notes": [*report.notes, CARD_NOTE]})
    document, stored = documents(report)
    shown = Report.model_validate(stored)
    names = [name for name in files if name in (TABLE, JSON, *CONFIGS) or name.startswith("README.")]
    small = {name: content.read_bytes() if isinstance(content := files[name], Path) else content for name in names}
    contents = {**files, **{n: config_without_paths(small[n]) for n in CONFIGS if n in small and n not in users}}
    if page:
        contents[PAGE] = render(shown, small)
    if report.kind != "build" and CARD not in users:
        contents |= kept_card(small)
        contents[CARD] = render_card(shown, contents, small)
    return publish_folder(output, contents, stored, protected, kept) | {
        k: v for k, v in document.items() if k != "files"
    }


def _model_kind(store: Store, files: Artifacts) -> str:
    if CONFIG not in files:
        return "absent"
    return kind_of(read_json({CONFIG: store.read(files[CONFIG])}, CONFIG), files) or "other"


def publish(
    store: Store,
    output: str,
    files: Artifacts,
    report: Report,
    protected: Sequence[str] = (),
    previous: Artifacts | None = None,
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
