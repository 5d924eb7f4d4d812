"""Checking a cache hit before Prefect is allowed to take it."""

import json
from collections.abc import Iterator
from typing import Any

from prefect.serializers import JSONSerializer

from tokengraft.storage.locations import accessing, filesystem
from tokengraft.storage.store import Artifact, Store


def artifacts_in(value: Any) -> Iterator[Artifact]:
    """Every artifact that a JSON value refers to."""
    if isinstance(value, dict) and value.keys() == {"digest", "size"}:
        yield Artifact(**value)
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from artifacts_in(item)


def is_intact(store: Store, key: str) -> bool:
    """Whether Prefect has a record for this key, and it leads to that key's result, with every file undamaged.

    The record is read as plain JSON, so that Prefect never opens one that names other code to decode it.
    """
    fs, path = filesystem(f"{store.results}/{key}")
    with accessing(store.location):
        try:
            record = json.loads(fs.cat_file(path))
            pointer = Artifact(**json.loads(record["result"]))
            serializer = record["metadata"]["serializer"]
            usual = JSONSerializer().model_dump(include={"type", "jsonlib", "object_decoder"})
            plain = all(serializer[name] == value for name, value in usual.items())
        except (FileNotFoundError, ValueError, LookupError, TypeError):
            return False
    if not plain or not store.holds(pointer):
        return False
    document = json.loads(store.read(pointer))
    return document.get("key") == key and all(map(store.holds, artifacts_in(document["value"])))
