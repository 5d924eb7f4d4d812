"""Where a model's files come from: a hub id, a folder, a single file or an `s3://` URL."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path, PurePosixPath

from tokengraft.errors import TokengraftError
from tokengraft.storage import hub
from tokengraft.storage.locations import absolute, accessing, filesystem, is_s3
from tokengraft.vocab.names import JSON, MODEL, MODEL_CONFIGS, MODEL_NAMES, TEMPLATES, is_setting, model_name

MAX_TOKENIZER_BYTES = 256 * 2**20


class ModelFolder:
    """The files of a model, listed at once and fetched one by one. `revision` is the hub's commit, if any."""

    def __init__(self, location: str) -> None:
        self.on_hub = hub.looks_like_id(location)
        self.location = location if self.on_hub else absolute(location)
        self.revision: str | None = None
        self._offline: Path | None = None
        self.names = sorted(self._list_hub() if self.on_hub else self._list_storage())

    def _list_hub(self) -> list[str]:
        from huggingface_hub import constants, model_info, try_to_load_from_cache

        if constants.HF_HUB_OFFLINE:
            for name in (JSON, *MODEL_NAMES):
                if isinstance(cached := try_to_load_from_cache(self.location, name), str):
                    self._offline = Path(cached).parent
                    self.revision = self._offline.name
                    return [path.relative_to(self._offline).as_posix() for path in self._offline.rglob("*.*")]
        with hub.asking(self.location):
            info = model_info(self.location, timeout=30, token=hub.token())
        self.revision = info.sha
        return [sibling.rfilename for sibling in info.siblings or []]

    def _list_storage(self) -> list[str]:
        fs, root = filesystem(self.location)
        with accessing(self.location):
            if fs.info(root)["type"] != "directory":
                raise TokengraftError(f"{self.location} is a file. Give the model's folder.")
            found = {PurePosixPath(entry["name"]).name: entry for entry in fs.ls(root, detail=True)}
            names = [name for name, entry in found.items() if entry["type"] != "directory"]
            if TEMPLATES in found:
                paths = fs.ls(f"{root}/{TEMPLATES}", detail=False)
                names += [f"{TEMPLATES}/{PurePosixPath(path).name}" for path in paths]
        return names

    @contextmanager
    def local(self, name: str) -> Iterator[Path]:
        """One file as a local path, to read only, for as long as the block lasts."""
        if self._offline:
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


def fetch_tokenizer(location: str) -> dict[str, bytes]:
    """A model's tokenizer files and configs by name, and none of its weights.

    A file with a standard name brings its folder's other files, which may renumber its ids or hold a chat template.
    Any other file stands alone, as `tokenizer.model` or `tokenizer.json`.
    """
    folder, pointed = folder_of(location)
    model = model_name(folder.names)
    if pointed and not (pointed == JSON or (pointed == model and model in MODEL_NAMES)):
        return {JSON if pointed.lower().endswith(".json") else MODEL: folder.read(pointed)}
    if not model and JSON not in folder.names:
        raise TokengraftError(
            f"{location} holds neither a tokenizer.json nor exactly one SentencePiece .model file. "
            "Give a model's folder, or the .model file itself."
        )
    wanted = [name for name in folder.names if name in (model, JSON, *MODEL_CONFIGS) or is_setting(name)]
    return {name: folder.read(name) for name in wanted}
