"""Putting a result in its folder: whole or not at all, and over nothing but an earlier result."""

import os
import re
import shutil
import uuid
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from tokengraft.errors import TokengraftError
from tokengraft.output.installing import install
from tokengraft.output.ownership import (
    LOCK,
    OURS,
    REPORT,
    REPORT_FORMAT,
    Digests,
    beside,
    check_output,
    earlier_files,
    encode_report,
    read_report,
    resolved,
)
from tokengraft.storage import folders
from tokengraft.storage.locations import accessing, is_s3
from tokengraft.storage.locks import locked
from tokengraft.storage.store import Artifact, write_whole

__all__ = ["check_output", "publish_folder", "read_report"]

Files = Mapping[str, bytes | Path]


def publish_folder(
    location: str, files: Files, report: dict[str, Any], protected: Iterable[str] = ()
) -> dict[str, Any]:
    """Write the files and their report, and return the report as written."""
    target = resolved(location)
    digests = {name: Artifact.of(content).digest for name, content in sorted(files.items())}
    report = {"tool": "tokengraft", "format": REPORT_FORMAT} | report | {"files": digests}
    contents = {**files, REPORT: encode_report(report)}
    digests = digests | {REPORT: Artifact.of(contents[REPORT]).digest}
    with accessing(location, "write"):
        folder = Path(target)
        if is_s3(target) or _must_stay(folder):
            with locked(f"{target}/{LOCK}"):
                _replace_files(target, contents, digests, earlier_files(target, digests, protected))
            return report
        folder.parent.mkdir(parents=True, exist_ok=True)
        draft, old, lock = beside(folder)
        with locked(str(lock)):
            if old.exists() and not folder.exists():  # a run was killed between its two renames
                old.rename(folder)
            try:
                for leftover in (draft, old):
                    shutil.rmtree(leftover, ignore_errors=True)
                _fill_draft(draft, folder, contents, earlier_files(target, digests, protected))
                if folder.exists():
                    folder.rename(old)
                draft.rename(folder)
                shutil.rmtree(old, ignore_errors=True)
            finally:
                shutil.rmtree(draft, ignore_errors=True)
    return report


def _must_stay(folder: Path) -> bool:
    """A mount point cannot be renamed. A shell or a store inside a renamed folder would be left in the old one."""
    if not folder.exists():
        return False
    # Another run may rename the folder meanwhile. `os.walk` and `os.path.ismount` bear that, and pathlib does not.
    paths = (f"{parent}/{name}" for parent, _, names in os.walk(folder) for name in names)
    in_use = folder == Path.cwd() or any(re.search(r"/active/[0-9a-f]{32}$", path) for path in paths)
    return in_use or os.path.ismount(folder) or not os.access(folder.parent, os.W_OK)


def _fill_draft(draft: Path, folder: Path, files: Files, earlier: set[str]) -> None:
    def ours(parent: str, names: list[str]) -> list[str]:
        return [name for name in names if Path(parent, name).relative_to(folder).as_posix() in {*earlier, REPORT}]

    def link(source: str, destination: str) -> None:
        try:
            os.link(source, destination)
        except OSError:  # a file system without hard links
            shutil.copy2(source, destination)

    if folder.exists():
        shutil.copytree(folder, draft, symlinks=True, ignore=ours, copy_function=link)
    for name, content in files.items():
        write_whole(str(draft / name), content)


def _replace_files(target: str, files: Files, digests: Digests, earlier: set[str]) -> None:
    """Where no rename is possible. The slow part, which may fail, leaves the earlier result as it was."""
    drafts = f"{target}/{OURS}drafts"
    draft = f"{drafts}/{uuid.uuid4().hex}"
    try:
        for name, content in files.items():
            write_whole(f"{draft}/{name}", content)
        install(draft, target, digests, earlier)
    except TokengraftError:
        with suppress(TokengraftError):
            folders.remove(draft)
        raise
    folders.remove(drafts)  # killed runs' too
