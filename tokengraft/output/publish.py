"""The one way to write a result: it is built beside its place, and moved in whole. What is dear there is kept."""

import os
import re
import shutil
import uuid
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

from tokengraft.errors import TokengraftError
from tokengraft.output.aside import has_room_beside, keep_a_copy, numbered
from tokengraft.output.earlier import Earlier, files_in
from tokengraft.output.in_place import DRAFTS, finish_replacing, replace_files
from tokengraft.output.ownership import (
    LOCK,
    OURS,
    REPORT,
    REPORT_FORMAT,
    Digests,
    beside,
    check_output,
    foreign_names,
    has_leftovers,
    is_model,
    listed_files,
    read_report,
    resolved,
)
from tokengraft.storage import folders
from tokengraft.storage.folders import locked
from tokengraft.storage.locations import accessing, is_s3
from tokengraft.storage.store import Artifact, write_whole
from tokengraft.vocab.tokenizer_json import dumps_config

Files = Mapping[str, bytes | Path]
Stored = dict[str, Any]  # a report


class Published(NamedTuple):
    report: Stored  # as it was written
    location: str
    notes: list[str]  # on what was kept where. They are about the run, so the result does not hold them


def open_output(location: str, protected: Iterable[str] = ()) -> None:
    """Before any work: refuse a folder that is not ours to write, and finish what an interrupted run left."""
    check_output(location, protected)
    finish_publishing(location)


def finish_publishing(location: str) -> None:
    """Put in place the result of a run that was killed, or lost its storage, while it was moving that in."""
    target = resolved(location)
    with accessing(location, "write"):
        if (is_s3(target) or not Path(target).is_file()) and has_leftovers(target):
            with _taking_turns(target):
                pass


def publish_folder(
    location: str,
    files: Files,
    report: Stored,
    protected: Iterable[str] = (),
    *,
    theirs: Collection[str] = (),
    is_better: Callable[[Stored, Stored], bool] = lambda _there, _new: False,
) -> Published:
    """Write the files and their report. `theirs` are those of the files that a user wrote or edited.

    If the folder holds other weights, and `is_better` says so of its report, it stays and the result goes beside it.
    """
    target = resolved(location)
    digests = {name: Artifact.of(content).digest for name, content in files.items()}
    report = {"tool": "tokengraft", "format": REPORT_FORMAT} | report | {"files": digests}
    with accessing(location, "write"), _taking_turns(target) as in_place:
        listed = check_output(target, protected)
        displaced = {name for name in filter(is_model, listed) if listed[name] != digests.get(name)}
        if displaced and is_better(read_report(target) or {}, report) and displaced <= files_in(target):
            other = numbered(target, "new", lambda last: _may_take(last, digests))
            note = (
                f"{location} holds a better or longer-trained model, which stays. This run's result is in {other}. "
                "To use it instead, swap the two folders."
            )
            return Published(publish_folder(other, files, report, theirs=theirs).report, other, [note])

        draft = f"{target}/{DRAFTS}/{uuid.uuid4().hex}" if in_place else str(beside(Path(target))[0])
        with _removed_on_failure(draft):
            for name, content in files.items():
                write_whole(f"{draft}/{name}", content)
            # Only now, so that what the user saved while the weights were being written is seen.
            earlier = Earlier(target, digests, theirs)
            report["files"] = earlier.digests()
            if not in_place:
                _carry(Path(target), Path(draft), earlier)
            write_whole(f"{draft}/{REPORT}", dumps_config(report))
            previous = None
            if earlier.is_worth_keeping:
                previous = keep_a_copy(target) if in_place else numbered(target, "previous")
        if in_place:
            replace_files(draft, target, earlier)
        else:
            _swap(Path(target), previous)
    return Published(report, location, earlier.notes(location, previous) if previous else [])


def _may_take(folder: str, digests: Digests) -> bool:
    """Whether it holds this result already, or an interrupted attempt at one."""
    report = read_report(folder)
    if not report:
        return not any(foreign_names(folder))
    made = {name: digest for name, digest in listed_files(report).items() if not name.endswith((".html", ".md"))}
    return bool(report.get("incomplete")) or made.items() <= digests.items()


@contextmanager
def _removed_on_failure(draft: str) -> Iterator[None]:
    """It may be what filled the disk."""
    try:
        yield
    except Exception:
        with suppress(TokengraftError):
            folders.remove(draft)
        raise


@contextmanager
def _taking_turns(target: str) -> Iterator[bool]:
    """Hold the folder against other runs, finish theirs, and yield whether its files must be replaced one by one.

    Runs can differ on that, as when one was started inside the folder. So each takes the lock beside it, if it may.
    """
    with ExitStack() as locks:
        if not is_s3(target):
            folder = Path(target)
            folder.parent.mkdir(parents=True, exist_ok=True)
            if os.access(folder.parent, os.W_OK):
                locks.enter_context(locked(str(beside(folder)[2])))
                _finish_swap(folder)
        if in_place := is_s3(target) or _must_stay(Path(target)):
            locks.enter_context(locked(f"{target}/{LOCK}"))
        finish_replacing(target)
        yield in_place


def _must_stay(folder: Path) -> bool:
    """A mount point cannot be renamed. A shell or a store inside a renamed folder would be left in the old one."""
    if not folder.exists():
        return False
    if (folder / LOCK).exists():  # held by a run that cannot reach the lock outside, as in a container
        return True
    with suppress(FileNotFoundError):  # another run has replaced the working folder
        if Path.cwd().is_relative_to(folder):
            return True
    paths = (f"{parent}/{name}" for parent, _, names in os.walk(folder) for name in names)
    return any(re.search(r"/active/[0-9a-f]{32}$", path) for path in paths) or not has_room_beside(str(folder))


def _carry(folder: Path, draft: Path, earlier: Earlier) -> None:
    """Link into the draft all that is not the earlier result's and is not left behind."""

    def folders_of(names: Iterable[str]) -> set[str]:
        return {str(parent) for name in names for parent in PurePosixPath(name).parents}

    staying = earlier.names - earlier.carried
    staying |= folders_of(staying) - folders_of(earlier.carried)

    def ignored(parent: str, names: list[str]) -> list[str]:
        paths = {name: Path(parent, name).relative_to(folder).as_posix() for name in names}
        return [name for name, path in paths.items() if path in staying or path.startswith(OURS)]

    for name in earlier.carried:
        (draft / name).unlink(missing_ok=True)
    if folder.exists():
        shutil.copytree(folder, draft, symlinks=True, ignore=ignored, copy_function=folders.copy, dirs_exist_ok=True)


def _swap(folder: Path, previous: str | None) -> None:
    draft, old, _ = beside(folder)
    if folder.exists():
        folder.rename(previous or old)
    draft.rename(folder)
    shutil.rmtree(old, ignore_errors=True)


def _finish_swap(folder: Path) -> None:
    """A run may have been killed between its two renames. A draft that has its report is whole."""
    draft, old, _ = beside(folder)
    for leftover in (draft, old):
        if not folder.exists() and (leftover / REPORT).exists():
            leftover.rename(folder)
        shutil.rmtree(leftover, ignore_errors=True)
