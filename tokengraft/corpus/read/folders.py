"""The files that a path, a glob, an `s3://` URL or a dataset's id names, and which of them are the corpus.

`datasets` decides which files make up a split, as for `load_dataset`. Each is then streamed and cached like any other.
"""

import dataclasses
import glob
import json
import os
import re
import shutil
import stat
import tempfile
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from textwrap import shorten
from typing import Any, BinaryIO

from tokengraft.corpus.read.files import HUB, DataFile, format_of, local_stamp, s3_stamp
from tokengraft.errors import TokengraftError
from tokengraft.settings.corpus import ReadOptions
from tokengraft.storage import hub
from tokengraft.storage.locations import absolute, accessing, filesystem, is_s3
from tokengraft.storage.store import is_store_file

CARD = "README.md"
ABOUT = re.compile(r"(?i)(readme|licen[cs]e)(\.(md|txt|rst))?")
_HOLD_TEXT = ("text", "json", "csv", "parquet", "arrow")
_NOT_PARSING = ("name", "version", "data_dir", "data_files", "description", "features")
_OUTSIDE = re.compile(r"://|::|\.\./|['\"]/")

Loader = dict[str, Any] | None
_HIDDEN = re.compile(r"\..*|__MACOSX|__pycache__|_SUCCESS|_(common_)?metadata|Thumbs\.db|desktop\.ini")
_CARD = re.compile(r"(?ms)\A---\s.*?^(configs|dataset_info):")


def choose(offered: Collection[str], wanted: str | None, default: str | None, option: str, name: str) -> str:
    choice = wanted or (next(iter(offered)) if len(offered) == 1 else default)
    if choice is None or choice not in offered:
        problem = f"has no {wanted!r}" if wanted else "needs a choice"
        listed = shorten(", ".join(offered), 400)
        raise TokengraftError(f"The dataset {name} {problem} for {option}. It offers: {listed}.")
    return choice


@contextmanager
def _datasets(name: str) -> Iterator[Any]:
    """The library, with a short error for whatever it raises."""
    import datasets

    datasets.config.HF_UPDATE_DOWNLOAD_COUNTS = False  # it would report each use to a counting service
    try:
        yield datasets
    except TokengraftError:
        raise
    except datasets.exceptions.DatasetNotFoundError:  # the hub has just shown it, but withholds its files
        raise hub.gated(name, "dataset") from None
    except Exception as error:  # a card's YAML can have any shape
        cause = shorten(str(error), 200) or type(error).__name__
        raise hub.explain_fault(error, name, "dataset") or TokengraftError(
            f"The dataset {name} cannot be loaded ({cause}). Download its data files, and name those."
        ) from None


def _split(path: str, card: str, options: ReadOptions, name: str, **where: Any) -> list[tuple[str, Loader]]:
    """The files of one split. One that our own readers would misread comes with its arguments for `load_dataset`."""
    from huggingface_hub import DatasetCard

    with _datasets(name) as datasets, tempfile.TemporaryDirectory(prefix="tokengraft-") as cache:
        configs = DatasetCard(card).data.get("configs") if card.startswith("---") else None
        if any(
            _OUTSIDE.search(repr(config.get(key))) for config in configs or () for key in ("data_files", "data_dir")
        ):
            raise TokengraftError(f"{CARD} in {name} names files outside the dataset. Name the files instead.")
        try:
            # With an empty cache, it cannot fall back on an earlier revision.
            builder = datasets.load_dataset_builder(path, options.dataset_config, cache_dir=cache, **where)
        except ValueError:
            offered = datasets.get_dataset_config_names(path, **where)
            choose(offered, options.dataset_config, None, "--dataset-config", name)
            raise
        if builder.name not in (*_HOLD_TEXT, "conll"):
            raise TokengraftError(f"The dataset {name} is of the kind {builder.name!r}, not text. Name its text files.")
        splits = {str(split): files for split, files in builder.config.data_files.items()}
        usual = type(builder.config)()
        fields = (field.name for field in dataclasses.fields(usual) if field.name not in _NOT_PARSING)
        given = {key: value for key in fields if (value := getattr(builder.config, key)) != getattr(usual, key)}

    def loader(file: str) -> Loader:
        implied = {"sep": "\t"} if format_of(file) == "tsv" else {}
        special = builder.name in _HOLD_TEXT and (given != implied or file.endswith(".zip"))
        return {"path": builder.name, **given} if special else None

    files = sorted(splits[choose(splits, options.split, "train", "--split", name)])
    return [(file, loader(file)) for file in files if not ABOUT.fullmatch(file.rpartition("/")[2])]


def folder_files(folder: str, card: str, options: ReadOptions) -> list[tuple[str, Loader]]:
    """For a clone of a dataset's repository."""
    with tempfile.TemporaryDirectory(prefix="tokengraft-") as scratch:
        root = Path(scratch, folder.rpartition("/")[2]) if is_s3(folder) else Path(folder)
        if is_s3(folder):  # `datasets` takes only a local folder, and needs only the files' names
            fs, path = filesystem(folder)
            for key in fs.find(path):
                if ".." not in key.split("/") and not key.endswith(("/", "dataset_infos.json")):
                    (empty := root / key.removeprefix(path).lstrip("/")).parent.mkdir(parents=True, exist_ok=True)
                    empty.touch()
            (root / CARD).write_text(card, encoding="utf-8")
        real = str(root.resolve())
        return [(folder + file.removeprefix(real), loader) for file, loader in _split(real, card, options, folder)]


def hub_files(repo: str, options: ReadOptions) -> list[DataFile]:
    """At the commit that the revision now names. A file's stamp is the hash of its content."""
    from huggingface_hub import HfApi

    with hub.asking(repo, "dataset"):
        info = HfApi(token=hub.token()).dataset_info(repo, revision=options.revision, timeout=30)
        fs, base = hub.filesystem(), f"{HUB}{info.id}@{info.sha}"
        # `exists` would take a network fault for an absent file.
        described = any(str(path).endswith(f"/{CARD}") for path in fs.ls(base, detail=False))
        card = fs.cat_file(f"{base}/{CARD}").decode("utf-8-sig", "replace") if described else ""
        files = _split(info.id, card, options, repo, revision=info.sha, token=hub.token())
        for folder in {url.rpartition("/")[0] for url, _ in files}:
            fs.ls(folder)  # one request, after which `info` needs none
        return [DataFile(url, (one := fs.info(url))["size"], one["blob_id"], loader=loader) for url, loader in files]


def dataset_records(file: DataFile, stream: BinaryIO) -> Iterator[tuple[str, Any]]:
    """The rows of a file that has a loader. `datasets` gets a copy, so that it needs no credentials."""
    with tempfile.TemporaryDirectory(prefix="tokengraft-") as folder:
        with (copy := Path(folder, re.sub(r"^[._]|[^\w.]", "x", file.name))).open("wb") as target:
            stream.seek(0)
            shutil.copyfileobj(stream, target)
        with _datasets(file.location) as datasets:
            where = {"data_files": str(copy), "cache_dir": f"{folder}/cache", "split": "train"}
            for number, row in enumerate(datasets.load_dataset(**(file.loader or {}) | where, streaming=True), 1):
                yield f"row {number:,}", row


def _may_be_text(location: str) -> bool:
    return not (_HIDDEN.fullmatch(location.rpartition("/")[2]) or is_store_file(location))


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
            found = [match for match in glob.glob(pattern, recursive=True) if not is_store_file(match)]  # noqa: PTH207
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
