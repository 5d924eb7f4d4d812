"""Text that one stage stored, as lines for another."""

from collections.abc import Iterator

from tokengraft.storage.store import Artifact, Store


def stored_lines(store: Store, text: Artifact | None) -> Iterator[str]:
    if text:
        with store.local(text) as path, path.open(encoding="utf-8", newline="\n") as file:
            yield from (line.removesuffix("\n") for line in file)
