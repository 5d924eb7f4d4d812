"""What loading, export and verify ask of a file format."""

import re
from collections.abc import Iterator, Mapping

from tokengraft.vocab.names import Files
from tokengraft.vocab.tokenizer_json import Document, token_ids


class Format:
    """Every method that takes a `document` takes the tokenizer.json that the file stands beside."""

    names: str  # a pattern for the file's name

    def is_named(self, name: str) -> bool:
        return re.fullmatch(self.names, name.rpartition("/")[2]) is not None

    def read(self, files: Files, name: str) -> Document:
        """The tokenizer.json for a folder that has none."""
        raise NotImplementedError

    def settings(self, files: Files, name: str) -> Document:
        """What tokenizer_config.json must gain, for transformers to load what `read` gives."""
        return {}

    def differences(self, content: bytes, document: Document) -> list[str]:
        """What shows that the file is stale: the pieces on which the two disagree."""
        raise NotImplementedError


def misplaced(copy: Mapping[str, int], document: Document) -> Iterator[str]:
    """The pieces that a copy has at another id than the document, or lacks. It need not list added tokens."""
    ids, added = token_ids(document), {token["content"] for token in document.get("added_tokens") or []}
    yield from (piece for piece, i in copy.items() if ids.get(piece) != i)
    yield from (piece for piece in ids if piece not in copy and piece not in added)
