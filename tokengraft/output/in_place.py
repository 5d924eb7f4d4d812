"""Replacing a result file by file, where its folder cannot be renamed: on S3, a mount, or the working folder.

Meanwhile its report is marked incomplete, and names the draft that holds the new files, so any later run can finish.
The caller holds the folder's lock.
"""

from collections.abc import Collection

from tokengraft.errors import TokengraftError
from tokengraft.output.aside import copy_files
from tokengraft.output.earlier import Earlier, files_in
from tokengraft.output.ownership import (
    OURS,
    REPORT,
    REPORT_FORMAT,
    differing,
    in_order,
    listed_files,
    makes_loadable,
    read_report,
)
from tokengraft.storage import folders
from tokengraft.storage.locations import is_s3
from tokengraft.storage.store import digest_at, remove_file, write_whole
from tokengraft.vocab.tokenizer_json import dumps_config

DRAFTS = f"{OURS}drafts"


def replace_files(draft: str, target: str, earlier: Earlier) -> None:
    """The earlier result is never gone before the new one is in: if it is not kept, it lies with the draft."""
    if not earlier.is_worth_keeping:
        copy_files(target, f"{draft}-replaced", earlier.dropped | earlier.names & {REPORT})
    install(draft, target, earlier, draft=draft.rpartition("/")[2])
    folders.remove(f"{target}/{DRAFTS}")


def install(source: str, target: str, earlier: Earlier, draft: str | None = None) -> None:
    """Put the files of `source` in place of the earlier ones. Those that are the same, or the user's, are left."""
    different = {*earlier.new, *earlier.names} - earlier.unchanged
    touched = {*different, *filter(makes_loadable, earlier.new)} - earlier.carried - {REPORT}
    files = earlier.listed | dict.fromkeys(sorted(touched), "")
    unfinished = {"tool": "tokengraft", "format": REPORT_FORMAT, "incomplete": True, "draft": draft, "files": files}
    if is_s3(target):
        write_whole(f"{target}/{REPORT}", dumps_config(unfinished))
    else:  # by way of the drafts, so that a kill leaves no stray file
        write_whole(f"{target}/{DRAFTS}/{REPORT}", dumps_config(unfinished))
        folders.copy(f"{target}/{DRAFTS}/{REPORT}", f"{target}/{REPORT}")
    _move_in(source, target, touched)
    # On S3 a run that stalls can lose its lock.
    written = {name: digest for name, digest in earlier.new.items() if name in touched}
    if differing(target, written | {REPORT: digest_at(f"{source}/{REPORT}") or ""}):
        raise TokengraftError(f"Another run wrote into {target} meanwhile. Run again, or give each run its own output.")


def finish_replacing(target: str) -> None:
    """Also clears away the drafts of killed runs."""
    if DRAFTS not in folders.names(target):
        return
    report = read_report(target) or {}
    if report.get("incomplete") and report.get("draft") in folders.names(f"{target}/{DRAFTS}"):
        touched = [name for name, digest in listed_files(report).items() if not digest]
        _move_in(f"{target}/{DRAFTS}/{report['draft']}", target, touched)
    folders.remove(f"{target}/{DRAFTS}")


def _move_in(source: str, target: str, touched: Collection[str]) -> None:
    new = files_in(source) & {*touched, REPORT}
    # The tokenizer goes first and comes last, so that old and new never load together.
    for name in reversed(in_order(touched)):
        if makes_loadable(name) or name not in new:
            remove_file(f"{target}/{name}")
    copy_files(source, target, new)
