"""Putting a result in its folder: whole or not at all, and over nothing but an earlier result."""

import filecmp
import os
import re
import shutil
import uuid
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from tokengraft.errors import TokengraftError
from tokengraft.output.ownership import (
    LOCK,
    OURS,
    REPORT,
    REPORT_FORMAT,
    Digests,
    beside,
    check_output,
    check_room_for_weights,
    files_to_spare,
    read_report,
    resolved,
)
from tokengraft.storage import folders
from tokengraft.storage.folders import locked
from tokengraft.storage.locations import accessing, filesystem, is_s3
from tokengraft.storage.store import Artifact, digest_at, write_whole
from tokengraft.vocab.names import JSON, MODEL_NAMES
from tokengraft.vocab.tokenizer_json import dumps_config

Files = Mapping[str, bytes | Path]


def _makes_loadable(name: str) -> bool:
    return name == JSON or name in MODEL_NAMES


def in_order(names: Iterable[str]) -> list[str]:
    """The order to write files in: a folder does not load until nearly whole, and has no report until it is."""
    return sorted(names, key=lambda name: (name == REPORT, _makes_loadable(name), name))


def differing(folder: str, files: Digests) -> list[str]:
    """Which of these files lack their digest. Weights, too large to read each time, go by the report's."""
    fs, root = filesystem(folder)
    weights = [name for name in files if name.endswith(".safetensors")]
    stale = [name for name in files if name not in weights and digest_at(f"{folder}/{name}") != files[name]]
    with accessing(folder):
        return stale + [name for name in weights if REPORT in stale or not fs.exists(f"{root}/{name}")]


def install(source: str, target: str, files: Digests, earlier: Iterable[str]) -> None:
    """Put these files, a report among them, in place of the earlier ones, so that old and new never load together.

    The caller holds the folder's lock. On S3 a run that stalls can lose it, so the result is checked.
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
        if is_s3(target):
            fs.pipe_file(f"{root}/{REPORT}", dumps_config(unfinished))
        else:  # by way of the draft, so that a kill leaves no stray file
            Path(origin, OURS).write_bytes(dumps_config(unfinished))
            Path(origin, OURS).replace(Path(root, REPORT))
        for name in reversed(claimed):
            with suppress(FileNotFoundError):
                fs.rm_file(f"{root}/{name}")
        for name in in_order(files):
            if is_s3(target):
                fs.cp_file(f"{origin}/{name}", f"{root}/{name}")
            else:
                Path(root, name).parent.mkdir(parents=True, exist_ok=True)
                Path(origin, name).replace(Path(root, name))
    if differing(target, files):
        raise TokengraftError(f"Another run wrote into {target} meanwhile. Run again, or give each run its own output.")


def publish_folder(
    location: str, files: Files, report: dict[str, Any], protected: Iterable[str] = (), kept: Collection[str] = ()
) -> dict[str, Any]:
    """Write the files and their report, and return the report as written.

    `kept` names files in the folder that are to stay as the user left them.
    """
    target = resolved(location)
    digests = {name: Artifact.of(content).digest for name, content in files.items() if name not in kept}
    with accessing(location, "write"), _taking_turns(target) as in_place:
        earlier = check_output(target, protected)
        if earlier and _is_distilled(read_report(target)) and not _is_distilled(report):
            raise TokengraftError(
                f"{location} holds a distilled model, which only another distillation may replace. "
                "Choose another output folder, or remove that one."
            )
        replaced = {name: digest for name, digest in earlier.items() if name not in kept}
        spared = {*kept, *files_to_spare(target, digests, replaced)}
        # A spared file keeps the digest that it was written with, so that the next run sees the user's edit too.
        listed = digests | {name: earlier[name] for name in spared & earlier.keys()}
        report = {"tool": "tokengraft", "format": REPORT_FORMAT} | report | {"files": dict(sorted(listed.items()))}
        contents = {name: files[name] for name in digests if name not in spared} | {REPORT: dumps_config(report)}
        if in_place:
            digests[REPORT] = Artifact.of(contents[REPORT]).digest
            _replace_files(target, contents, {name: digests[name] for name in contents}, earlier.keys() - spared)
        else:
            _replace_folder(Path(target), contents, earlier.keys() - spared)
    return report


def _is_distilled(report: dict[str, Any] | None) -> bool:
    return bool(((report or {}).get("weights") or {}).get("distillation"))


def check_output_for_weights(location: str, protected: Sequence[str] = ()) -> None:
    """Refuse now, and not after hours of work, a folder that could not take new weights."""
    if check_output(location, protected):
        target = resolved(location)
        with accessing(location, "write"), _taking_turns(target):
            check_room_for_weights(target, check_output(target, protected))


@contextmanager
def _taking_turns(target: str) -> Iterator[bool]:
    """Hold the folder against other runs, and yield whether its files must be replaced one by one.

    Runs can differ on that, as when one was started inside the folder. So each takes the lock beside it, if it may.
    """
    with ExitStack() as locks:
        if not is_s3(target):
            folder = Path(target)
            folder.parent.mkdir(parents=True, exist_ok=True)
            draft, old, lock = beside(folder)
            if os.access(folder.parent, os.W_OK):
                locks.enter_context(locked(str(lock)))
                if old.exists() and not folder.exists():  # a run was killed between its two renames
                    old.rename(folder)
                for leftover in (draft, old):
                    shutil.rmtree(leftover, ignore_errors=True)
        if in_place := is_s3(target) or _must_stay(Path(target)):
            locks.enter_context(locked(f"{target}/{LOCK}"))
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
    has_store = any(re.search(r"/active/[0-9a-f]{32}$", path) for path in paths)
    return has_store or os.path.ismount(folder) or not os.access(folder.parent, os.W_OK)


def _replace_folder(folder: Path, files: Files, earlier: set[str]) -> None:
    def ours(parent: str, names: list[str]) -> list[str]:
        paths = {name: Path(parent, name).relative_to(folder).as_posix() for name in names}
        return [name for name, path in paths.items() if path in earlier or path == REPORT or path.startswith(OURS)]

    def link(source: str, destination: str) -> None:
        if os.path.lexists(destination):
            if filecmp.cmp(source, destination, shallow=False):
                return
            raise TokengraftError(f"{source} appeared while the result was being written. Move it away, and run again.")
        try:
            os.link(source, destination)
        except OSError:  # a file system without hard links
            shutil.copy2(source, destination)

    draft, old, _ = beside(folder)
    try:
        for name, content in files.items():
            write_whole(str(draft / name), content)
        if folder.exists():
            # Last, so that what the user saved while the weights were being written is not left behind.
            shutil.copytree(folder, draft, symlinks=True, ignore=ours, copy_function=link, dirs_exist_ok=True)
            folder.rename(old)
        draft.rename(folder)
        shutil.rmtree(old, ignore_errors=True)
    finally:
        shutil.rmtree(draft, ignore_errors=True)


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
