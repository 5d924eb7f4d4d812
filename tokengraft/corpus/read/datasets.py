"""Hugging Face datasets, on the hub or in a folder. `datasets` decides which files make up a split, as it does for
`load_dataset`. Each is then streamed and cached like any other file.
"""

import dataclasses
import re
import shutil
import tempfile
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from textwrap import shorten
from typing import Any, BinaryIO

from tokengraft.corpus.read.files import HUB, DataFile, format_of
from tokengraft.errors import TokengraftError
from tokengraft.settings.corpus import ReadOptions
from tokengraft.storage import hub
from tokengraft.storage.locations import filesystem, is_s3

CARD = "README.md"
ABOUT = re.compile(r"(?i)(readme|licen[cs]e)(\.(md|txt|rst))?")
_HOLD_TEXT = ("text", "json", "csv", "parquet", "arrow")
_NOT_PARSING = ("name", "version", "data_dir", "data_files", "description", "features")
_OUTSIDE = re.compile(r"://|::|\.\./|['\"]/")

Loader = dict[str, Any] | None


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
    except datasets.exceptions.DatasetNotFoundError as error:  # the hub has just shown it, but withholds its files
        raise hub.gated(name, "dataset") from error
    except Exception as error:  # a card's YAML can have any shape
        cause = shorten(str(error), 200) or type(error).__name__
        raise hub.explain_fault(error, name, "dataset") or TokengraftError(
            f"The dataset {name} cannot be loaded ({cause}). Download its data files, and name those."
        ) from error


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
