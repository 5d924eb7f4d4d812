"""The files that a path, glob or `s3://` URL names, and which of a folder's files are the corpus."""

import glob
import json
import os
import re
from collections.abc import Iterator
from pathlib import Path

from tokengraft.corpus.read.shards import local_stamp, s3_stamp
from tokengraft.corpus.read.splits import choose, split_files
from tokengraft.errors import TokengraftError
from tokengraft.settings.corpus import ReadOptions
from tokengraft.storage.locations import accessing, filesystem, is_s3

File = tuple[str, int, str]  # location, size, stamp

_HIDDEN = re.compile(r"\..*|__MACOSX|__pycache__|_SUCCESS|_(common_)?metadata|Thumbs\.db|desktop\.ini")
_ABOUT = re.compile(r"(?i)(readme|licen[cs]e)(\.(md|txt|rst))?")
_CARD = re.compile(r"(?ms)\A---\s.*?^(configs|dataset_info):")


def _entries(folder: str) -> dict[str, File | None]:
    """A folder's files by name, and None for each subfolder."""
    if is_s3(folder):
        fs, path = filesystem(folder)
        found = {info["name"].removeprefix(f"{path}/"): info for info in fs.ls(path, detail=True, refresh=True)}
        return {
            name: (f"{folder}/{name}", *s3_stamp(info)) if info["type"] == "file" else None
            for name, info in found.items()
            if name and info["name"] != path and not name.endswith("/") and not _HIDDEN.fullmatch(name)
        }
    return {path.name: _look_at(str(path)) for path in Path(folder).iterdir() if not _HIDDEN.fullmatch(path.name)}


def _look_at(location: str) -> File | None:
    """The file at a location, or None for a folder."""
    with accessing(location):
        if is_s3(location):
            fs, path = filesystem(location)
            info = fs.info(path, refresh=True)
            return (location, *s3_stamp(info)) if info["type"] == "file" else None
        if Path(location).is_dir():
            return None
        if Path(location).exists() and not Path(location).is_file():
            raise TokengraftError(f"{location} is a pipe or a device. Save its text in a file, and give that.")
        return (location, *local_stamp(location))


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


class Walk:
    """Finds each file once, however many sources or links lead to it."""

    def __init__(self) -> None:
        self.left_out: list[str] = []
        self.unsplit: list[str] = []  # folders that were read whole, though a split was asked for
        self._datasets = 0
        self._seen: set[str] = set()
        self._met_before = False

    def files(self, location: str, options: ReadOptions) -> list[File]:
        self._met_before, self._datasets = False, 0
        found = [file for match in self._matches(location) for file in self._within(match, _look_at(match), options)]
        if not found and not self._met_before:
            raise TokengraftError(f"There is no text in {location}: it holds no data files. Check the path.")
        if options.split and len(found) > 1 and not self._datasets:
            self.unsplit.append(location)
        return found

    def _matches(self, location: str) -> list[str]:
        fs, path = filesystem(location)
        with accessing(location):
            if not re.search(r"[*?[]", path) or fs.exists(path):
                return [location]
            if is_s3(location):
                found = [f"s3://{match}" for match in fs.glob(path) if not _HIDDEN.fullmatch(Path(match).name)]
            else:
                # The working folder's own name is no pattern.
                here = f"{Path.cwd()}{os.sep}"
                pattern = glob.escape(here) + path.removeprefix(here) if path.startswith(here) else path
                found = glob.glob(pattern, recursive=True)  # noqa: PTH207
        if not found:
            raise TokengraftError(f"Cannot read {location}: no file matches it. Check the path.")
        return sorted(match.rstrip("/") for match in found)

    def _within(self, location: str, file: File | None, options: ReadOptions) -> Iterator[File]:
        # A hub cache links files with the same content to one blob, so only folders are resolved.
        path = Path(location)
        real = location if is_s3(location) else str(path.parent.resolve() / path.name if file else path.resolve())
        if real in self._seen:
            self._met_before = True
            return
        if file:
            self._seen.add(real)
            yield file
            return
        with accessing(location):
            entries = _entries(location)
            chosen = self._dataset(location, entries, options)
        if chosen is not None:
            self._datasets += 1
            for part in chosen:
                yield from self._within(part, _look_at(part), options)
            return
        self._seen.add(real)
        for name, entry in sorted(entries.items()):
            if entry and _ABOUT.fullmatch(name):
                self.left_out.append(entry[0])
            else:
                yield from self._within(f"{location}/{name}", entry, options)

    def _dataset(self, folder: str, entries: dict[str, File | None], options: ReadOptions) -> list[str] | None:
        """What to read of a Hugging Face dataset folder. None for any other folder."""
        if "dataset_dict.json" in entries:
            splits = _listed_in(f"{folder}/dataset_dict.json", "splits")
            return [f"{folder}/{choose(splits, options.split, 'train', '--split', folder)}"]
        if "state.json" in entries and "dataset_info.json" in entries:
            return [f"{folder}/{name}" for name in _listed_in(f"{folder}/state.json", "_data_files")]
        if entries.get("README.md") and _CARD.match(card := _text_of(f"{folder}/README.md")):
            return split_files(folder, card, options, folder)
        return None
