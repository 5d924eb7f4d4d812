"""Where a result goes that must be kept, and cannot have the output's place: OUT.previous-N or OUT.new-N."""

import os
import re
from collections.abc import Callable, Iterable
from pathlib import Path

from tokengraft.errors import NetworkError, TokengraftError
from tokengraft.output.earlier import files_in
from tokengraft.output.ownership import OURS, in_order
from tokengraft.storage import folders
from tokengraft.storage.locations import is_s3
from tokengraft.storage.store import digest_at, remove_file, write_whole


def has_room_beside(target: str) -> bool:
    """What lies beside a mount point may go with its container, and S3's credentials may reach only the output."""
    if not is_s3(target):
        return not os.path.ismount(target) and os.access(Path(target).parent, os.W_OK)
    parent, _, name = target.rpartition("/")
    if parent == "s3:/":
        return False
    try:
        folders.names(parent)
        write_whole(probe := f"{parent}/.{name}{OURS}new", b"")
    except NetworkError:
        raise
    except TokengraftError:
        return False
    remove_file(probe)
    return True


def numbered(target: str, kind: str, may_reuse: Callable[[str], bool] = lambda _: False) -> str:
    """The next such folder, or the last one if it may be used again."""
    parent, _, name = target.rpartition("/") if has_room_beside(target) else (target, "", "")
    stem = f"{name}.{kind}-"
    found = (re.fullmatch(re.escape(stem) + r"([1-9]\d*)", one) for one in folders.names(parent or "/"))
    last = max((int(match[1]) for match in found if match), default=0)
    return f"{parent}/{stem}{last if last and may_reuse(f'{parent}/{stem}{last}') else last + 1}"


def copy_files(source: str, target: str, names: Iterable[str]) -> None:
    for name in in_order(names):
        folders.copy(f"{source}/{name}", f"{target}/{name}")


def keep_a_copy(target: str) -> str:
    """Copy a folder that cannot be renamed, and return where to. A copy that a killed run began is completed."""

    def is_part_of_it(copy: str) -> bool:
        return all(digest_at(f"{copy}/{name}") == digest_at(f"{target}/{name}") for name in files_in(copy))

    previous = numbered(target, "previous", is_part_of_it)
    copy_files(target, previous, files_in(target))
    return previous
