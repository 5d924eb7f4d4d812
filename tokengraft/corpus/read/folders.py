"""The files that a path, glob or `s3://` URL names, and which of a folder's files are the corpus."""

import glob
import json
import os
import re
import stat
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from tokengraft.corpus.read.datasets import ABOUT, CARD, Loader, choose, folder_files
from tokengraft.corpus.read.files import DataFile, local_stamp, s3_stamp
from tokengraft.errors import TokengraftError
from tokengraft.settings.corpus import ReadOptions
from tokengraft.storage.locations import absolute, accessing, filesystem, is_s3

_HIDDEN = re.compile(r"\..*|__MACOSX|__pycache__|_SUCCESS|_(common_)?metadata|Thumbs\.db|desktop\.ini")
# What a store holds. It may share its folder with other files.
_STORED = re.compile(
    r".*/((objects/[0-9a-f]{2}|results|digests|active)/([\w -]+-)?([0-9a-f]{32}){1,2}|pins/[0-9a-f]{64}\.json)"
    r"(\.[0-9a-f]{32}\.tmp)?"
)
_CARD = re.compile(r"(?ms)\A---\s.*?^(configs|dataset_info):")


def _may_be_text(location: str) -> bool:
    return not (_HIDDEN.fullmatch(location.rpartition("/")[2]) or _STORED.fullmatch(location))


def _entries(folder: str) -> dict[str, DataFile | None]:
    """A folder's files by name, and None for each subfolder."""
    if is_s3(folder):
        fs, path = filesystem(folder)
        found = {info["name"].removeprefix(f"{path}/"): info for info in fs.ls(path, detail=True, refresh=True)}
        return {
            name: DataFile(f"{folder}/{name}", *s3_stamp(info)) if info["type"] == "file" else None
            for name, info in found.items()
            if name and info["name"] != path and not name.endswith("/") and _may_be_text(f"{folder}/{name}")
        }
    with os.scandir(folder) as entries:
        return {
            one.name: DataFile(one.path, *local_stamp(one.stat())) if one.is_file() else _look_at(one.path)
            for one in entries
            if _may_be_text(one.path)
        }


def _look_at(location: str) -> DataFile | None:
    """The file at a location, or None for a folder."""
    with accessing(location):
        if is_s3(location):
            info = filesystem(location)[0].info(location, refresh=True)
            return DataFile(location, *s3_stamp(info)) if info["type"] == "file" else None
        status = os.stat(location)  # noqa: PTH116
    if stat.S_ISREG(status.st_mode):
        return DataFile(location, *local_stamp(status))
    if not stat.S_ISDIR(status.st_mode):
        raise TokengraftError(f"{location} is a pipe or a device. Save its text in a file, and give that.")
    return None


def _text_of(location: str) -> str:
    fs, path = filesystem(location)
    with fs.open(path, "rb") as file:
        return file.read(16 << 20).decode("utf-8-sig", "replace")


def _listed_in(location: str, key: str) -> list[str]:
    """The splits or the files that `save_to_disk` recorded."""
    try:
        return [item if isinstance(item, str) else item["filename"] for item in json.loads(_text_of(location))[key]]
    except (ValueError, LookupError, TypeError) as error:
        raise TokengraftError(f"{location} is damaged. Save the dataset again.") from error


def _json_at(location: str) -> dict[str, Any]:
    with accessing(location), suppress(FileNotFoundError, IsADirectoryError, NotADirectoryError, ValueError):
        return found if isinstance(found := json.loads(_text_of(location)), dict) else {}
    return {}


def _written_by_us(folder: str) -> set[str]:
    """If a folder is a result or a retraining's output, the files and folders in it that a run wrote."""
    if (report := _json_at(f"{folder}/report.json")).get("tool") == "tokengraft":
        return {f"{folder}/{name}" for name in ("report.json", *report.get("files", ()))}
    if {"fingerprint", "latest"} <= _json_at(f"{folder}/history/000001.json").keys():
        return {f"{folder}/{name}" for name in ("history", "versions", "latest")}
    return set()


def _matches(location: str) -> list[str]:
    fs, path = filesystem(location)
    with accessing(location):
        if not re.search(r"[*?[]", path) or fs.exists(path):
            return [location]
        if is_s3(location):
            found = [f"s3://{match}" for match in fs.glob(path) if _may_be_text(match)]
        else:
            # The working folder's own name is no pattern.
            here = f"{Path.cwd()}{os.sep}"
            pattern = glob.escape(here) + path.removeprefix(here) if path.startswith(here) else path
            found = [match for match in glob.glob(pattern, recursive=True) if not _STORED.fullmatch(match)]  # noqa: PTH207
    if not found:
        raise TokengraftError(f"Cannot read {location}: no file matches it. Check the path.")
    return sorted(match.rstrip("/") for match in found)


def real_folder(folder: str) -> str:
    return folder if "://" in folder else os.path.realpath(folder)


class Walk:
    """The files of one source. Each folder is entered once, however many links lead to it.

    What tokengraft wrote is passed over, so that an output or a store may lie inside the corpus.
    """

    def __init__(self, location: str, options: ReadOptions, outputs: Collection[str]) -> None:
        self.left_out: list[str] = []
        self.has_splits = False
        self._options = options
        self._entered: set[str] = set()
        self._ours = set(map(absolute, outputs))
        if (matches := _matches(location)) != [location]:
            matches = list(self._not_ours(matches, re.split(r"[*?[]", location)[0].rpartition("/")[0]))
        self.files = [file for match in matches for file in self._within(match, _look_at(match))]
        if not self.files:
            raise TokengraftError(f"There is no text in {location}: it holds no data files. Check the path.")

    def _not_ours(self, matches: list[str], root: str) -> Iterator[str]:
        """A glob may reach into a result without entering its folder."""
        look = cache(lambda folder: self._ours.update(_written_by_us(folder)))
        for match in matches:
            paths = [match[: found.start()] for found in re.finditer(r"/|\Z", match) if found.start() >= len(root)]
            for folder in paths[:-1]:
                look(folder)
            if self._ours.isdisjoint(paths):
                yield match

    def _within(self, location: str, file: DataFile | None) -> Iterator[DataFile]:
        if file:
            yield file
            return
        if (real := real_folder(location)) in self._entered:
            return
        self._entered.add(real)
        with accessing(location):
            entries = _entries(location)
            chosen = self._dataset(location, entries)
        if chosen is not None:
            self.has_splits = True
            for part, loader in chosen:
                yield from (file._replace(loader=loader or file.loader) for file in self._within(part, _look_at(part)))
            return
        if entries.keys() & {"report.json", "history"}:
            self._ours |= _written_by_us(location)
        for name, entry in sorted(entries.items()):
            if (path := f"{location}/{name}") in self._ours:
                continue
            if entry and ABOUT.fullmatch(name):
                self.left_out.append(path)
            else:
                yield from self._within(path, entry)

    def _dataset(self, folder: str, entries: dict[str, DataFile | None]) -> Sequence[tuple[str, Loader]] | None:
        """What to read of a Hugging Face dataset folder. None for any other folder."""
        if "dataset_dict.json" in entries:
            splits = _listed_in(f"{folder}/dataset_dict.json", "splits")
            return [(f"{folder}/{choose(splits, self._options.split, 'train', '--split', folder)}", None)]
        if "state.json" in entries and "dataset_info.json" in entries:
            return [(f"{folder}/{name}", None) for name in _listed_in(f"{folder}/state.json", "_data_files")]
        if entries.get(CARD) and _CARD.match(card := _text_of(f"{folder}/{CARD}")):
            return folder_files(folder, card, self._options)
        return None
