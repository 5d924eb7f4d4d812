"""What a store holds, and removing what no version needs.

pins/    for each version of a retrained tokenizer, the results and objects of the stages that made it
training/ the saved state of each distillation that has not ended
active/  one file for each run in progress, rewritten while it lasts
"""

import hashlib
import json
import re
import time
import uuid
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass

from tokengraft.errors import TokengraftError
from tokengraft.storage.folders import SILENCE_SECONDS, heartbeat
from tokengraft.storage.locations import absolute, accessing, filesystem
from tokengraft.storage.store import Store, write_whole

PIN_FORMAT = 1

# A store may share its folder with other files, so only these names are ever removed.
_CACHED = re.compile(
    r"(objects/[0-9a-f]{2}/|digests/|training/|results/[\w -]+-)[0-9a-f]{64}(\.[0-9a-f]{32}\.tmp)?"
    r"|objects/bases/[0-9a-f]{64}/.+"  # a tokenizer that was given as a Python object
    r"|results/[0-9a-f]{32}"  # release 0.1's record of a task that failed
)
_PIN = re.compile(r"pins/[0-9a-f]{64}\.json")
_ACTIVE = re.compile(r"active/[0-9a-f]{32}(\.[0-9a-f]{32}\.tmp)?")


@dataclass
class Usage:
    """Sizes in bytes, by path within the store."""

    needed: dict[str, int]
    unneeded: dict[str, int]
    outputs: list[str]  # whose versions need something


def in_use(store: Store, first_write: Callable[[str, bytes], None] = write_whole) -> AbstractContextManager[None]:
    """Hold off pruning while the block lasts. A killed run falls silent, and so holds nothing for long."""
    return heartbeat(f"{store.location}/active/{uuid.uuid4().hex}", first_write)


def pin(store: Store, output: str, urls: Iterable[str]) -> None:
    """Keep these files of the store for the sake of a version in `output`."""
    paths = {url.removeprefix(f"{store.location}/") for url in urls}
    content = json.dumps({"format": PIN_FORMAT, "output": absolute(output), "paths": sorted(paths)}).encode()
    write_whole(f"{store.location}/pins/{hashlib.sha256(content).hexdigest()}.json", content)


def _list(store: Store, folder: str) -> dict[str, tuple[int, float]]:
    """Each file's size and the time of its last change."""
    fs, root = filesystem(store.location)
    with accessing(store.location):
        found = fs.find(f"{root}/{folder}", detail=True)
    return {
        path.removeprefix(f"{root}/"): (info["size"], info.get("mtime") or info["LastModified"].timestamp())
        for path, info in found.items()
        if info["type"] == "file"
    }


def _read_pin(store: Store, name: str) -> tuple[str, list[str]]:
    fs, path = filesystem(location := f"{store.location}/{name}")
    with accessing(location):
        content = fs.cat_file(path)
    if hashlib.sha256(content).hexdigest() not in name:
        raise TokengraftError(f"{location} is damaged, so what its version needs is unknown. Remove it to go on.")
    record = json.loads(content)
    if record["format"] > PIN_FORMAT:
        raise TokengraftError(f"{location} was written by a newer tokengraft. Upgrade to use it.")
    return record["output"], record["paths"]


def usage(store: Store, forget: Iterable[str] = ()) -> Usage:
    """Sort the store's own files into those that a version needs and the rest, leaving out the outputs in `forget`."""
    files: dict[str, tuple[int, float]] = {}
    for folder in ("objects", "results", "digests", "training", "pins"):
        files |= _list(store, folder)
    pins = {name: _read_pin(store, name) for name in files if _PIN.fullmatch(name)}
    outputs = {output for output, _ in pins.values()}
    for folder in map(absolute, forget):
        if not (inside := {output for output in outputs if f"{output}/".startswith(f"{folder}/")}):
            raise TokengraftError(f"No version in {folder} uses this store. `tokenizer store` lists those that do.")
        outputs -= inside
    kept = {path for name, (output, paths) in pins.items() if output in outputs for path in (name, *paths)}
    sizes = {name: size for name, (size, _) in files.items() if name in pins or _CACHED.fullmatch(name)}
    return Usage(
        needed={name: size for name, size in sizes.items() if name in kept},
        unneeded={name: size for name, size in sizes.items() if name not in kept},
        outputs=sorted(outputs),
    )


def _require_idle(store: Store) -> list[str]:
    """Returns the markers that killed runs left."""
    markers = {name: changed for name, (_, changed) in _list(store, "active").items() if _ACTIVE.fullmatch(name)}
    if any(time.time() - changed < SILENCE_SECONDS for changed in markers.values()):
        raise TokengraftError(
            f"A run is using {store.location}, so it cannot be pruned now. "
            f"Try again when the run ends, or {SILENCE_SECONDS // 60} minutes after it was killed."
        )
    return list(markers)


def prune(store: Store, forget: Iterable[str] = ()) -> Usage:
    """Remove what no version needs, and return the store's usage from before."""
    _require_idle(store)
    before = usage(store, forget)
    fs, root = filesystem(store.location)
    objects = [name for name in before.unneeded if name.startswith("objects/")]
    # Records go first, so that a run which starts now gets no hit on an object that is about to go.
    batches = [sorted({*before.unneeded} - {*objects}), *(objects[at : at + 200] for at in range(0, len(objects), 200))]
    for batch in batches:
        dead = _require_idle(store)
        with accessing(store.location, "write"):
            for name in (*batch, *dead):
                with suppress(FileNotFoundError):
                    fs.rm_file(f"{root}/{name}")
    return before
