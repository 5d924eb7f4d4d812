"""Putting a result in its folder: whole or not at all, and over nothing but an earlier result."""

import json
import os
import random
import shutil
import time
import uuid
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path, PurePosixPath
from typing import Any

from filelock import FileLock

from tokengraft import folders
from tokengraft.errors import TokengraftError
from tokengraft.locations import absolute, accessing, filesystem, is_s3
from tokengraft.store import Artifact, digest_at, write_whole
from tokengraft.vocab.source import JSON, MODEL_NAMES

REPORT = "report.json"
REPORT_FORMAT = 1
Files = Mapping[str, bytes | Path]
Digests = Mapping[str, str]  # a file's name -> its SHA-256
_OURS = ".tokengraft-"  # starts the name of a draft or a lock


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
        occupied = any(not name.startswith(_OURS) for name in folders.names(target))
    report = read_report(target) if occupied else {}
    if report is None:
        raise TokengraftError(
            f"{location} is not empty and holds no earlier result of tokengraft. Choose a new or empty folder."
        )
    if "version" in report:
        raise TokengraftError(f"{location} is a version from a retraining, and never changes. Choose another folder.")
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
    digests = {name: Artifact.of(content).digest for name, content in sorted(files.items())}
    report = {"tool": "tokengraft", "format": REPORT_FORMAT} | report | {"files": digests}
    contents = {**files, REPORT: _encode(report)}
    digests = digests | {REPORT: Artifact.of(contents[REPORT]).digest}
    with accessing(location, "write"):
        if is_s3(target):
            _replace_files(target, contents, digests, _earlier_files(target, digests, protected))
            return report
        folder = Path(target)
        # A mount point cannot be renamed, and a shell inside a renamed folder would be left in the old one.
        if _must_stay(folder):
            with _locked(folder / f"{_OURS}lock"):
                _replace_files(target, contents, digests, _earlier_files(target, digests, protected))
            return report
        folder.parent.mkdir(parents=True, exist_ok=True)
        draft, old, lock = (folder.with_name(f".{folder.name}{_OURS}{part}") for part in ("new", "old", "lock"))
        with _locked(lock):
            if old.exists() and not folder.exists():  # a run was killed between its two renames
                old.rename(folder)
            try:
                for leftover in (draft, old):
                    shutil.rmtree(leftover, ignore_errors=True)
                _fill_draft(draft, folder, contents, _earlier_files(target, digests, protected))
                if folder.exists():
                    folder.rename(old)
                draft.rename(folder)
                shutil.rmtree(old, ignore_errors=True)
            finally:
                shutil.rmtree(draft, ignore_errors=True)
    return report


@contextmanager
def _locked(lock: Path) -> Iterator[None]:
    with FileLock(lock):
        try:
            yield
        finally:
            # A waiter that then gets the lock finds that the file has no name left (filelock checks), and tries again.
            lock.unlink(missing_ok=True)


def _must_stay(folder: Path) -> bool:
    return folder.exists() and (folder.is_mount() or folder == Path.cwd() or not os.access(folder.parent, os.W_OK))


def _encode(report: dict[str, Any]) -> bytes:
    return json.dumps(report, ensure_ascii=False, indent=2).encode() + b"\n"


def _earlier_files(target: str, digests: Digests, protected: Iterable[str]) -> set[str]:
    """The files that may be replaced or removed."""
    earlier = check_output(target, protected)
    fs, root = filesystem(target)
    for name in sorted({*digests, *earlier} - {REPORT}):
        if not fs.exists(f"{root}/{name}"):
            continue
        theirs = name not in earlier
        if earlier.get(name) and _is_weights(name):  # weights that were trained in place cannot be made again
            theirs = digest_at(f"{target}/{name}") not in (earlier[name], digests.get(name))
        if theirs:
            raise TokengraftError(
                f"{target}/{name} is not a file that tokengraft wrote. Move it away, or choose another output folder."
            )
    return set(earlier)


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
    drafts = f"{target}/{_OURS}drafts"
    draft = f"{drafts}/{uuid.uuid4().hex}"
    for last_try in (False, False, True):
        try:
            for name, content in files.items():
                write_whole(f"{draft}/{name}", content)
            install(draft, target, digests, earlier)
            break
        except TokengraftError as error:
            # A run that finishes clears away killed runs' drafts, and on S3 cannot tell them from a live one's.
            if last_try or not isinstance(error.__cause__, FileNotFoundError):
                with suppress(TokengraftError):
                    folders.remove(draft)
                raise
    folders.remove(drafts)


def _is_weights(name: str) -> bool:
    return name.endswith(".safetensors")


def _makes_loadable(name: str) -> bool:
    return name == JSON or name in MODEL_NAMES


def in_order(names: Iterable[str]) -> list[str]:
    """The order to write files in: a folder does not load until nearly whole, and has no report until it is."""
    return sorted(names, key=lambda name: (name == REPORT, _makes_loadable(name), name))


def differing(folder: str, files: Digests) -> list[str]:
    """Which of these files lack their digest. Weights, too large to read each time, go by the report's."""
    fs, root = filesystem(folder)
    stale = [name for name in files if not _is_weights(name) and digest_at(f"{folder}/{name}") != files[name]]
    with accessing(folder):
        return stale + [
            name for name in filter(_is_weights, files) if REPORT in stale or not fs.exists(f"{root}/{name}")
        ]


def install(source: str, target: str, files: Digests, earlier: Iterable[str]) -> None:
    """Put these files, a report among them, in place of the earlier ones, so that old and new never load together.

    S3 has no lock, so the result is checked, and written again if another run wrote into it meanwhile.
    """
    (fs, origin), (_, root) = filesystem(source), filesystem(target)
    claimed = in_order({*earlier, *files} - {REPORT})
    unfinished = {
        "tool": "tokengraft",
        "format": REPORT_FORMAT,
        "incomplete": True,
        "files": dict.fromkeys(claimed, ""),
    }
    with accessing(target, "write"):
        for attempt in range(8):
            started = time.monotonic()
            if is_s3(target):
                fs.pipe_file(f"{root}/{REPORT}", _encode(unfinished))
            else:  # by way of the draft, so that a kill leaves no stray file
                Path(origin, _OURS).write_bytes(_encode(unfinished))
                Path(origin, _OURS).replace(Path(root, REPORT))
            for name in reversed(claimed):
                with suppress(FileNotFoundError):
                    fs.rm_file(f"{root}/{name}")
            for name in in_order(files):
                if is_s3(target):
                    fs.cp_file(f"{origin}/{name}", f"{root}/{name}")
                else:
                    Path(root, name).parent.mkdir(exist_ok=True)
                    Path(origin, name).replace(Path(root, name))
            if not differing(target, files):
                return
            time.sleep(random.uniform(0, 2**attempt) * (time.monotonic() - started))  # so that one of them gets through
            if not differing(target, files):
                return
    raise TokengraftError(f"Another run keeps writing {target}. Give each run its own output.")
