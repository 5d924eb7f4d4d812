"""Where a model's files come from: a hub id, a folder, a single file or an `s3://` URL."""

import json
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path, PurePosixPath

from tokengraft.errors import TokengraftError
from tokengraft.storage import hub
from tokengraft.storage.locations import absolute, accessing, filesystem, is_s3
from tokengraft.vocab.formats import is_vocabulary_name, lone_name, main_file
from tokengraft.vocab.inventory import Inventory
from tokengraft.vocab.names import (
    ADAPTER,
    CONFIG,
    JSON,
    LEFT_OUT,
    MODEL_NAMES,
    MODULES,
    TEKKEN,
    TEMPLATES,
    TOKENIZER_CONFIG,
    VOCAB,
    is_model_config,
    is_setting,
    listing,
    model_name,
)

MAX_TOKENIZER_BYTES = 256 * 2**20
_DEPTH = 3


class ModelFolder:
    """The files of a model, listed at once and fetched one by one. `revision` is the hub's commit, if any."""

    def __init__(self, location: str) -> None:
        self.on_hub = hub.looks_like_id(location)
        self.location = location if self.on_hub else absolute(location)
        self.revision: str | None = None
        self.repo = location  # with its owner, which an id such as `gpt2` leaves out
        self._offline: Path | None = None
        self._places: dict[str, str] = {}
        self._modules: bytes | None = None
        if self.on_hub:
            self.sizes = dict(sorted(self._list_hub().items()))
            self.names = list(self.sizes)
        else:
            self.names = [name for name in self._list_storage(1) if not name.endswith("/")]
        if MODULES in self.names and JSON not in self.names and not main_file(self.names):
            self._lift_first_module()

    def _lift_first_module(self) -> None:
        """sentence-transformers may keep the model in a subfolder, such as 0_StaticEmbedding. Show it at the top."""
        try:
            first, *others = json.loads(self.read(MODULES))
            prefix = f"{first['path']}/"
        except (ValueError, LookupError, TypeError):
            return
        if prefix + JSON in self.sizes:
            self._places = {name.removeprefix(prefix): name for name in self.sizes if name.startswith(prefix)}
            outside = {name: size for name, size in self.sizes.items() if not name.startswith(prefix)}
            self.sizes = outside | {name: self.sizes[place] for name, place in self._places.items()}
            self.names = sorted(self.sizes)
            self._modules = json.dumps([first | {"path": ""}, *others], indent=2).encode()

    @property
    def pinned(self) -> str | None:
        """On the hub, `owner/name@commit`."""
        return f"{self.repo}@{self.revision}" if self.revision else None

    def place(self, name: str) -> str:
        """Where in the folder a file really lies."""
        return self._places.get(name, name)

    @cached_property
    def sizes(self) -> dict[str, int | None]:
        """Of every file, in subfolders too, where known. A folder that is hidden or too deep is listed as `name/`."""
        return self._list_storage(_DEPTH)

    def _list_hub(self) -> dict[str, int | None]:
        from huggingface_hub import constants, model_info, try_to_load_from_cache

        if constants.HF_HUB_OFFLINE:
            for name in (JSON, TEKKEN, TOKENIZER_CONFIG, *MODEL_NAMES):
                if isinstance(cached := try_to_load_from_cache(self.location, name), str):
                    self._offline = root = Path(cached).parent
                    self.revision = root.name
                    return {p.relative_to(root).as_posix(): p.stat().st_size for p in root.rglob("*") if p.is_file()}
        with hub.asking(self.location):
            info = model_info(self.location, timeout=30, files_metadata=True, token=hub.token())
        self.revision, self.repo = info.sha, info.id
        # A name becomes a path in the result, which it must not lead out of.
        safe = (one for one in info.siblings or [] if not {"", ".."} & {*one.rfilename.split("/")})
        return {sibling.rfilename: sibling.size for sibling in safe}

    def _list_storage(self, depth: int) -> dict[str, int | None]:
        fs, root = filesystem(self.location)

        def walk(prefix: str, depth: int) -> Iterator[tuple[str, int | None]]:
            for entry in fs.ls(f"{root}/{prefix}".rstrip("/") or "/", detail=True):
                name = prefix + PurePosixPath(entry["name"]).name
                if entry["type"] == "file" and not entry["name"].endswith("/"):
                    yield name, entry["size"]
                elif entry["type"] == "directory" and entry["name"].rstrip("/") != f"{root}/{prefix}".rstrip("/"):
                    is_open = name == TEMPLATES or (depth > 1 and not name[len(prefix) :].startswith("."))
                    try:
                        yield from walk(f"{name}/", depth - 1) if is_open else [(f"{name}/", None)]
                    except PermissionError:
                        yield f"{name}/", None

        with accessing(self.location):
            if fs.info(root)["type"] != "directory":
                raise TokengraftError(f"{self.location} is a file. Give the model's folder.")
            return dict(sorted(walk("", depth)))

    @contextmanager
    def local(self, name: str) -> Iterator[Path]:
        """One file as a local path, to read only, for as long as the block lasts."""
        name = self.place(name)
        if name == MODULES and self._modules:
            with tempfile.TemporaryDirectory(prefix="tokengraft-") as scratch:
                Path(scratch, name).write_bytes(self._modules)
                yield Path(scratch, name)
        elif self._offline:
            yield self._offline / name
        elif self.on_hub:
            from huggingface_hub import hf_hub_download

            with hub.asking(self.location):
                path = hf_hub_download(self.location, name, revision=self.revision, token=hub.token())
            yield Path(path)
        elif is_s3(self.location):
            fs, root = filesystem(self.location)
            with tempfile.TemporaryDirectory(prefix="tokengraft-") as scratch:
                with accessing(f"{self.location}/{name}"):
                    fs.get_file(f"{root}/{name}", f"{scratch}/file")
                yield Path(scratch) / "file"
        else:
            yield Path(self.location) / name

    def read(self, name: str) -> bytes:
        """A tokenizer or config file, whole."""
        with self.local(name) as path, accessing(f"{self.location}/{name}"):
            if path.stat().st_size > MAX_TOKENIZER_BYTES:
                raise TokengraftError(f"{self.location}/{name} is over 256 MB, so it is no tokenizer. Check the path.")
            return path.read_bytes()


def folder_of(location: str) -> tuple[ModelFolder, str | None]:
    """The folder at a location, or the one around it together with the name of the file that it points at."""
    if not hub.looks_like_id(location):
        fs, path = filesystem(location)
        with accessing(location):
            is_file = fs.info(path)["type"] != "directory"
        if is_file:
            parent, _, name = absolute(location).rpartition("/")
            return ModelFolder(parent or "/"), name
    return ModelFolder(location), None


def stands_alone(folder: ModelFolder, name: str) -> bool:
    """Whether a file's neighbours may be another tokenizer's, as in a folder of downloads."""
    if name.endswith(".tiktoken"):
        return sum(other.endswith(".tiktoken") for other in folder.names) > 1 or not {JSON, TOKENIZER_CONFIG} & {
            *folder.names
        }
    if name in (TEKKEN, VOCAB):  # or a .model among them would be taken in its place
        return JSON not in folder.names and main_file(folder.names) != name
    return not (name == JSON or (name == model_name(folder.names) and name in MODEL_NAMES))


def _no_tokenizer(location: str, names: list[str]) -> TokengraftError:
    remedy = "Give a model's folder, or the tokenizer's file itself"
    if {"vocab.json", "merges.txt"} <= {*names}:
        remedy = (
            "Its vocab.json and merges.txt do not say how text is split, so add a tokenizer.json to a copy of the "
            "folder: AutoTokenizer.from_pretrained(DIR).save_pretrained(DIR)"
        )
    elif several := [name for name in names if name.endswith((".model", ".tiktoken"))]:
        remedy = f"Give one of its files by itself: {listing(several)}"
    elif ADAPTER in names:
        remedy = "It is an adapter, so give the model that it was trained on"
    return TokengraftError(
        f"{location} holds neither a tokenizer.json, a tekken.json, a vocab.txt, nor exactly one .model or "
        f".tiktoken file. {remedy}."
    )


def fetch_from(folder: ModelFolder, pointed: str | None, *, whole: bool) -> dict[str, bytes]:
    if pointed and stands_alone(folder, pointed):
        content = folder.read(pointed)
        return {lone_name(pointed, content): content}
    # Without a config.json, a file that was pointed at may lie among anything.
    is_model = not pointed or CONFIG in folder.names
    inventory = Inventory(folder) if is_model else None
    names = inventory.vocabulary if inventory else list(filter(is_vocabulary_name, folder.names))
    if JSON not in folder.names and not main_file(names):
        raise _no_tokenizer(folder.location, folder.names)
    names += [name for name in folder.names if name == JSON or is_setting(name) or is_model_config(name)]
    if whole and inventory:
        carried, left_out = inventory.small_files()
        return (
            carried
            | {name: folder.read(name) for name in names}
            | ({LEFT_OUT: json.dumps(left_out).encode()} if left_out else {})
        )
    return {name: folder.read(name) for name in sorted(names)}


def fetch_tokenizer(location: str) -> dict[str, bytes]:
    """A model's vocabulary in every format that it has, and its configs, by name.

    A file with a standard name brings its folder's other files, which may renumber its ids or hold a chat template.
    Any other file stands alone.
    """
    return fetch_from(*folder_of(location), whole=False)


def fetch_base(location: str) -> dict[str, bytes]:
    """The same, with every other small file of the model, and under `LEFT_OUT` the names of the rest."""
    return fetch_from(*folder_of(location), whole=True)
