"""Folders and locks, local or on S3, that several runs may use at once. A killed run keeps no other out for long."""

import os
import random
import shutil
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from pathlib import Path, PurePosixPath

from filelock import FileLock, Timeout

from tokengraft.errors import TokengraftError
from tokengraft.progress import working
from tokengraft.storage.locations import accessing, filesystem, is_s3, s3_code
from tokengraft.storage.store import Artifact, digest_at, remove_file, write_whole

HEARTBEAT_SECONDS = 20
SILENCE_SECONDS = 120  # after which a run counts as killed
_WAITING = "Waiting for another run that is writing the output"

_released: set[str] = set()  # an outage can leave this process's markers behind, and its retry need not wait for them


def names(folder: str) -> list[str]:
    """What a folder holds, or nothing if it does not exist."""
    fs, root = filesystem(folder)
    with accessing(folder), suppress(FileNotFoundError):
        paths = fs.ls(root, detail=False) if is_s3(folder) else Path(root).iterdir()
        return sorted(PurePosixPath(path).name for path in paths if str(path).rstrip("/") != root)
    return []


def create(location: str, content: bytes) -> bool:
    """Write a new file, whole. Of any number of writers with different content, one gets True."""
    fs, path = filesystem(location)
    with accessing(location, "write"):
        if not is_s3(location):
            with FileLock(Path(path).with_name(".lock")):  # the kernel releases it when its holder dies
                if not fs.exists(path):
                    write_whole(location, content)
        elif not fs.exists(path):  # this look only narrows the gap on servers that ignore the condition
            try:
                fs.pipe_file(path, content, mode="create")
            except OSError as error:
                if s3_code(error) not in ("PreconditionFailed", "ConditionalRequestConflict"):
                    raise
    return digest_at(location) == Artifact.of(content).digest


def link(location: str, target: str) -> None:
    """Point a symbolic link at a folder, with no moment at which it is absent."""
    path = Path(location)
    with accessing(location, "write"):
        if not path.is_symlink() or path.readlink() != Path(target):
            draft = path.with_name(f".{path.name}-{uuid.uuid4().hex}")
            draft.symlink_to(target, target_is_directory=True)
            try:
                draft.replace(path)
            finally:
                draft.unlink(missing_ok=True)


def copy(source: str, target: str) -> None:
    """Copy one file within its storage, whole. On a disk that is a hard link, where there are any."""
    (fs, origin), (_, path) = filesystem(source), filesystem(target)
    with accessing(target, "write"):
        if is_s3(target):
            fs.cp_file(origin, path)
            return
        draft = Path(path).with_name(".tokengraft-copy")
        draft.parent.mkdir(parents=True, exist_ok=True)
        draft.unlink(missing_ok=True)
        try:
            os.link(origin, draft, follow_symlinks=False)
        except OSError:
            shutil.copy2(origin, draft, follow_symlinks=False)
        draft.replace(path)
        draft.unlink(missing_ok=True)  # a rename over another link to the same file does nothing


def remove(folder: str) -> None:
    fs, root = filesystem(folder)
    with accessing(folder, "write"), suppress(FileNotFoundError):
        if not is_s3(folder):
            fs.rm(root, recursive=True)
            return
        # Deleting in bulk is a request to the bucket, which some servers refuse to credentials for a prefix.
        for path in sorted(fs.find(root, withdirs=True), reverse=True):
            with suppress(FileNotFoundError):
                fs.rm_file(path)


@contextmanager
def heartbeat(marker: str, first_write: Callable[[str, bytes], None] = write_whole) -> Iterator[None]:
    """Keep an empty file fresh while the block lasts, and then remove it."""
    done = threading.Event()

    def beat() -> None:
        while not done.wait(HEARTBEAT_SECONDS):
            with suppress(TokengraftError):
                write_whole(marker, b"", private=True)

    first_write(marker, b"")
    heart = threading.Thread(target=beat, daemon=True)
    heart.start()
    try:
        yield
    finally:
        done.set()
        heart.join()
        with suppress(TokengraftError):
            remove_file(marker)


def locked(location: str) -> AbstractContextManager[None]:
    """Wait until no other thread or process holds the lock of this name, and hold it for the block."""
    return _locked_on_s3(location) if is_s3(location) else _locked_on_disk(Path(location))


def _acquired(lock: FileLock) -> AbstractContextManager[object]:
    with suppress(Timeout):
        return lock.acquire(timeout=0)
    with working(_WAITING) as advance:
        while True:
            with suppress(Timeout):
                return lock.acquire(timeout=1)
            advance(0)  # a cancelled run stops here


@contextmanager
def _locked_on_disk(lock: Path) -> Iterator[None]:
    with _acquired(FileLock(lock)):
        try:
            yield
        finally:
            # A waiter that then gets the lock finds that the file has no name left (filelock checks), and tries again.
            lock.unlink(missing_ok=True)


@contextmanager
def _locked_on_s3(lock: str) -> Iterator[None]:
    """Each writer puts a marker of its own and then lists them, so of any two at least one sees the other.

    This needs no conditional write, which some servers ignore.
    """
    pause, advance = 0.1, None
    with ExitStack() as waiting:
        while True:
            marker = f"{lock}-{uuid.uuid4().hex}"
            try:
                with heartbeat(marker):
                    if _live_markers(lock) <= {marker}:
                        waiting.close()
                        yield
                        return
            finally:
                _released.add(marker)
            label = f"{_WAITING}. If it was killed, that takes up to {SILENCE_SECONDS} seconds"
            advance = advance or waiting.enter_context(working(label))
            advance(0)
            pause = min(2 * pause, 5)
            time.sleep(random.uniform(0, pause))  # both may have stepped back, and must not return together


def _live_markers(lock: str) -> set[str]:
    """Also removes the dead ones."""
    fs, path = filesystem(lock)
    with accessing(lock, "write"):
        listed = [one for one in fs.ls(path.rpartition("/")[0], detail=True) if one["name"].startswith(f"{path}-")]
        times = {f"s3://{one['name']}": one["LastModified"].timestamp() for one in listed}
        # The caller has just written one. It tells the server's time, from which this machine's may differ.
        now = max(times.values(), default=0)
        dead = {marker for marker, changed in times.items() if marker in _released or now - changed > SILENCE_SECONDS}
        for marker in dead:
            with suppress(FileNotFoundError):
                fs.rm_file(marker)
    return times.keys() - dead
