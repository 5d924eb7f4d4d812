"""Writing a result with its report, its page and its model card, none of which holds a local path."""

from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

from tokengraft.output.local_paths import config_without_paths, remember_paths, without_paths
from tokengraft.output.ownership import read_report
from tokengraft.output.publish import publish_folder
from tokengraft.report.card import kept_card, render_card
from tokengraft.report.models import Report
from tokengraft.report.page import render
from tokengraft.report.summary import PAGE
from tokengraft.storage.store import digest_at
from tokengraft.vocab.names import CARD, CONFIG, JSON, TABLE, TOKENIZER_CONFIG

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
