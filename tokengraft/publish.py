"""Putting a result in its folder: whole or not at all, and over nothing but an earlier result."""

import hashlib
import json
import os
import shutil
from collections.abc import Iterable, Mapping
from pathlib import Path, PurePosixPath
from typing import Any

from filelock import FileLock

from tokengraft.errors import TokengraftError
from tokengraft.locations import absolute, accessing, filesystem, is_s3
from tokengraft.store import digest_file, write_whole
from tokengraft.vocab.source import JSON, MODEL_NAMES

REPORT = "report.json"
REPORT_FORMAT = 1
Files = Mapping[str, bytes | Path]


def read_report(location: str) -> dict[str, Any] | None:
    """The report in a folder, if tokengraft wrote one there."""
    fs, root = filesystem(location)
    with accessing(location):
        try:
            report = json.loads(fs.cat_file(f"{root}/{REPORT}"))
        except (FileNotFoundError, NotADirectoryError, IsADirectoryError, ValueError):
            return None
    if not isinstance(report, dict) or report.get("tool") != "tokengraft":
        return None
    if report.get("format", 0) > REPORT_FORMAT:
        raise TokengraftError(f"{location}/{REPORT} was written by a newer tokengraft. Upgrade to use it.")
    return report


def _resolved(location: str) -> str:
    return absolute(location) if is_s3(location) else str(Path(absolute(location)).resolve())


def check_output(location: str, protected: Iterable[str] = ()) -> dict[str, str]:
    """Refuse a folder that is not ours to write. Returns the digests of the earlier result's files, by name."""
    target = _resolved(location)
    for base in map(_resolved, protected):
        if target == base or (target == base.rpartition("/")[0] and base.endswith((".model", JSON))):
            raise TokengraftError(f"{location} is the base's own folder. Choose another output folder.")
    fs, root = filesystem(target)
    with accessing(location, "write"):
        if not is_s3(target):
            existing = next(parent for parent in Path(root).parents if parent.exists())
            if not existing.is_dir() or not os.access(root if fs.exists(root) else existing, os.W_OK):
                raise TokengraftError(f"Cannot write {location}: {existing} is not a writable folder. Choose another.")
        if fs.isfile(root):
            raise TokengraftError(f"{location} is a file. Give a folder as the output.")
        occupied = fs.isdir(root) and bool(fs.ls(root))
    report = read_report(target) if occupied else {}
    if report is None:
        raise TokengraftError(
            f"{location} is not empty and holds no earlier result of tokengraft. Choose a new or empty folder."
        )
    # A report can be edited, and nothing outside the folder may be removed on its word.
    listed = report.get("files", {}).items()
    return {
        name: digest for name, digest in listed if ".." not in (path := PurePosixPath(name)).parts and not path.root
    }


def publish_folder(
    location: str, files: Files, report: dict[str, Any], protected: Iterable[str] = ()
) -> dict[str, Any]:
    """Write the files and their report, and return the report as written."""
    target = _resolved(location)
    digests = {
        name: digest_file(content) if isinstance(content, Path) else hashlib.sha256(content).hexdigest()
        for name, content in sorted(files.items())
    }
    report = {"tool": "tokengraft", "format": REPORT_FORMAT} | report | {"files": digests}
    folder = Path(target)
    with accessing(location, "write"):
        # A mount point cannot be renamed, and a shell inside a renamed folder would be left in the old one.
        if is_s3(target) or _must_stay(folder):
            _replace_files(target, files, report, _earlier_files(target, digests, protected))
            return report
        folder.parent.mkdir(parents=True, exist_ok=True)
        draft, old, lock = (folder.with_name(f".{folder.name}.tokengraft-{part}") for part in ("new", "old", "lock"))
        with FileLock(lock):
            if old.exists() and not folder.exists():  # a run was killed between its two renames
                old.rename(folder)
            try:
                for leftover in (draft, old):
                    shutil.rmtree(leftover, ignore_errors=True)
                _fill_draft(draft, folder, files, report, _earlier_files(target, digests, protected))
                if folder.exists():
                    folder.rename(old)
                draft.rename(folder)
                shutil.rmtree(old, ignore_errors=True)
            finally:
                shutil.rmtree(draft, ignore_errors=True)
                # filelock notices a lock file that was removed while it waited, and tries again.
                lock.unlink(missing_ok=True)
    return report


def _must_stay(folder: Path) -> bool:
    return folder.exists() and (folder.is_mount() or folder == Path.cwd() or not os.access(folder.parent, os.W_OK))


def _encode(report: dict[str, Any]) -> bytes:
    return json.dumps(report, ensure_ascii=False, indent=2).encode() + b"\n"


def _earlier_files(target: str, digests: Mapping[str, str], protected: Iterable[str]) -> set[str]:
    """The files that may be replaced or removed."""
    earlier = check_output(target, protected)
    fs, root = filesystem(target)
    for name in sorted({*digests, *earlier}):
        if not fs.exists(f"{root}/{name}"):
            continue
        theirs = name not in earlier
        if not theirs and name.endswith(".safetensors"):  # weights that were trained in place cannot be made again
            with fs.open(f"{root}/{name}", "rb") as file:
                theirs = hashlib.file_digest(file, "sha256").hexdigest() not in (earlier[name], digests.get(name))
        if theirs:
            raise TokengraftError(
                f"{target}/{name} is not a file that tokengraft wrote. Move it away, or choose another output folder."
            )
    return set(earlier)


def _fill_draft(draft: Path, folder: Path, files: Files, report: dict[str, Any], earlier: set[str]) -> None:
    def ours(parent: str, names: list[str]) -> list[str]:
        return [name for name in names if Path(parent, name).relative_to(folder).as_posix() in {*earlier, REPORT}]

    def link(source: str, destination: str) -> None:
        try:
            os.link(source, destination)
        except OSError:  # a file system without hard links
            shutil.copy2(source, destination)

    if folder.exists():
        shutil.copytree(folder, draft, symlinks=True, ignore=ours, copy_function=link)
    for name, content in {**files, REPORT: _encode(report)}.items():
        write_whole(str(draft / name), content)


def _replace_files(target: str, files: Files, report: dict[str, Any], earlier: set[str]) -> None:
    """Where no rename is possible: old and new files never mix, and the report says when the folder is complete."""
    fs, root = filesystem(target)
    draft = ".tokengraft-draft"
    claimed = dict.fromkeys(sorted({*earlier, *files}), "")
    unfinished = _encode({"tool": "tokengraft", "format": REPORT_FORMAT, "incomplete": True, "files": claimed})
    if not earlier:
        write_whole(f"{target}/{REPORT}", unfinished)
    # The slow part, which may fail, leaves the earlier result as it was.
    for name, content in files.items():
        write_whole(f"{target}/{draft}/{name}", content)
    write_whole(f"{target}/{REPORT}", unfinished)

    def loadable(name: str) -> bool:
        return name == JSON or name in MODEL_NAMES

    # The files that make a folder load go first and come last.
    for name in sorted(earlier, key=loadable, reverse=True):
        if fs.exists(f"{root}/{name}"):
            fs.rm_file(f"{root}/{name}")
    for name in sorted(files, key=loadable):
        if not is_s3(target):
            Path(root, name).parent.mkdir(exist_ok=True)
        fs.mv(f"{root}/{draft}/{name}", f"{root}/{name}")
    write_whole(f"{target}/{REPORT}", _encode(report))
    if fs.exists(f"{root}/{draft}"):
        fs.rm(f"{root}/{draft}", recursive=True)
