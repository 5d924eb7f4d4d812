"""How Prefect keeps a stage's result in the store: as checked JSON, which never names code to load."""

import hashlib
import json
from collections.abc import Iterator
from typing import Any, Literal

from prefect.filesystems import WritableFileSystem
from prefect.serializers import Serializer
from pydantic import PrivateAttr, TypeAdapter

from tokengraft.storage.locations import accessing, filesystem
from tokengraft.storage.store import Artifact, Store, write_whole

RESULT_FORMAT = 2
RESULT_TYPES: dict[str, TypeAdapter[Any]] = {}  # by the name of the stage's function


def artifacts_in(value: Any) -> Iterator[Artifact]:
    """Every artifact that a JSON value refers to."""
    if isinstance(value, dict) and value.keys() == {"digest", "size"}:
        yield Artifact(**value)
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from artifacts_in(item)


class StageSerializer(Serializer):
    """Prefect's JSON serializer would import whichever class a record names."""

    type: Literal["tokengraft"] = "tokengraft"
    stage: str

    def dumps(self, obj: Any) -> bytes:
        return RESULT_TYPES[self.stage].dump_json(obj)

    def loads(self, blob: bytes) -> Any:
        return RESULT_TYPES[self.stage].validate_json(blob)


def _checksum(key: str, record: Any) -> str:
    return hashlib.sha256(json.dumps([key, record["metadata"], record["result"]]).encode()).hexdigest()


class StoreResults(WritableFileSystem):
    """A store's `results/`. A record that is damaged, or whose files are, is absent to Prefect, so its stage runs."""

    _block_type_name = "tokengraft store"
    location: str
    _intact: dict[str, bytes] = PrivateAttr(default_factory=dict)  # Prefect reads a hit twice, and files can be large

    def _resolve_path(self, _key: str) -> None:
        """Without this hook, Prefect takes the keys of an unsaved block for local paths."""

    def read_path(self, path: str, **_: Any) -> bytes | None:  # type: ignore[override]
        if path not in self._intact:
            store = Store(self.location)
            fs, file = filesystem(f"{store.results}/{path}")
            with accessing(store.location):
                record = json.loads(content := fs.cat_file(file))
            ours = record["metadata"]["serializer"]["type"] == "tokengraft" and record["format"] == RESULT_FORMAT
            if not ours or record["sha256"] != _checksum(path, record):
                return None
            if not all(map(store.holds, artifacts_in(json.loads(record["result"])))):
                return None
            self._intact[path] = content
        return self._intact[path]

    def write_path(self, path: str, content: bytes, **_: Any) -> None:  # type: ignore[override]
        record = json.loads(content)
        record |= {"format": RESULT_FORMAT, "sha256": _checksum(path, record)}
        write_whole(f"{Store(self.location).results}/{path}", json.dumps(record).encode())
