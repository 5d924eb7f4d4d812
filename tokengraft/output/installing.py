"""Replacing a result file by file, where its folder cannot be renamed: on S3, or at a mount point."""

from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from tokengraft.errors import TokengraftError
from tokengraft.output.ownership import OURS, REPORT, REPORT_FORMAT, Digests
from tokengraft.storage.locations import accessing, filesystem, is_s3
from tokengraft.storage.store import digest_at
from tokengraft.vocab.names import JSON, MODEL_NAMES
from tokengraft.vocab.tokenizer_json import dumps_config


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
