"""Where a model's files come from: a hub id, a folder, a file or an `s3://` URL, and which a result can carry over."""

import json
import re
import tempfile
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path, PurePosixPath

from tokengraft.errors import TokengraftError
from tokengraft.storage import hub
from tokengraft.storage.locations import absolute, accessing, filesystem, is_s3
from tokengraft.vocab.formats import is_vocabulary_name, lone_name, main_file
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
    is_main_weights,
    is_model_config,
    is_needed,
    is_setting,
    is_table,
    is_weights,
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
        left_out = {LEFT_OUT: json.dumps(inventory.left_out).encode()} if inventory.left_out else {}
        return inventory.small_files | {name: folder.read(name) for name in names} | left_out
    return {name: folder.read(name) for name in sorted(names)}


def fetch_tokenizer(location: str) -> dict[str, bytes]:
    """A model's vocabulary in every format that it has, and its configs, by name.

    A file with a standard name brings its folder's other files, which may renumber its ids or hold a chat template.
    Any other file stands alone.
    """
    return fetch_from(*folder_of(location), whole=False)


def fetch_base(location: str) -> dict[str, bytes]:
    """The same, with the other small files that the model needs, and under `LEFT_OUT` the names of the rest."""
    return fetch_from(*folder_of(location), whole=True)


SMALL = 16 * 2**20
_MOST_IN_A_FOLDER = 200  # more than that is data, not a part of a model
_OURS = ("report.json", "report.html")
_LARGEST_VOCABULARY = 128 * 2**20
# As a config names a class, "modeling_x.Model", and as code imports a module beside it.
_CLASS = re.compile(rb'"(?:[^"]*--)?(\w+)\.[A-Z]\w*"')
_IMPORT = re.compile(rb"(?m)^\s*(?:from\s+\.\s+import|from|import)\s+\.?(\w+)")


class Inventory:
    def __init__(self, folder: ModelFolder) -> None:
        self._folder, self._sizes = folder, folder.sizes
        self._modules: set[str] = set()
        if MODULES in self._sizes:  # sentence-transformers' layers on top of the model, which may have weights
            with suppress(ValueError, LookupError, TypeError):
                self._modules = {module["path"] for module in json.loads(folder.read(MODULES))} - {""}
        tops = Counter(name.split("/")[0] for name in self._sizes if "/" in name)
        # A folder such as onnx/ or checkpoint-500/ is a model of its own, with the old vocabulary.
        weighty = {name.rpartition("/")[0] for name in self._sizes if is_weights(name)}
        own = {
            top
            for top in tops
            if f"{top}/{JSON}" in self._sizes or (top in weighty and f"{top}/{CONFIG}" in self._sizes)
        }
        apart = (own - self._modules) | {top for top, count in tops.items() if count > _MOST_IN_A_FOLDER}
        self._eligible = [
            name
            for name in self._sizes
            if name.split("/")[0] not in apart and (name == ".gitattributes" or not re.search(r"(^|/)\.|/$", name))
        ]

    @property
    def vocabulary(self) -> list[str]:
        """The files whose names are those of a format. A module's are about another vocabulary."""
        named = (name for name in self._eligible if is_vocabulary_name(name) and not self._in_module(name))
        return [name for name in named if (self._sizes[name] or 0) <= _LARGEST_VOCABULARY]

    def _in_module(self, name: str) -> bool:
        return name.split("/")[0] in self._modules

    @property
    def module_weights(self) -> list[str]:
        return [name for name in self._eligible if self._in_module(name) and is_weights(name)]

    def _is_small(self, name: str) -> bool:
        return (self._sizes[name] or 0) <= SMALL  # a mirror of the hub may give no sizes

    def _code_for(self, configs: Iterable[bytes]) -> dict[str, bytes]:
        """The model's own code: the modules that its configs name, and those that they import."""
        code: dict[str, bytes] = {}
        wanted = [module for config in configs for module in _CLASS.findall(config)]
        while wanted:
            name = f"{wanted.pop().decode()}.py"
            if name not in code and name in self._eligible and self._is_small(name):
                code[name] = self._folder.read(name)
                wanted += _IMPORT.findall(code[name])
        return code

    @cached_property
    def small_files(self) -> dict[str, bytes]:
        """What a model needs beside its vocabulary and weights."""
        needed = (name for name in self._eligible if is_needed(name) or self._in_module(name))
        names = filter(self._is_small, needed)
        found = {name: data for name in names if len(data := self._folder.read(name)) <= SMALL}
        return found | self._code_for(data for name, data in found.items() if name.endswith(".json"))

    @property
    def left_out(self) -> list[str]:
        """The model's own weights and a report of ours go unsaid."""
        known = {JSON, *self.small_files, *self.vocabulary}
        if tables := list(filter(is_table, self._sizes)):
            known.update(_OURS, tables, ["tokenizer.gguf"])
        return [name for name in self._sizes if name not in known and not is_main_weights(name)]
