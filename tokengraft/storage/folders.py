"""Operations on folders, local or on S3, that several runs may carry out at once and any run may finish."""

import uuid
from contextlib import suppress
from pathlib import Path, PurePosixPath

from filelock import FileLock

from tokengraft.storage.locations import accessing, filesystem, is_s3, s3_code
from tokengraft.storage.store import Artifact, digest_at, write_whole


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
