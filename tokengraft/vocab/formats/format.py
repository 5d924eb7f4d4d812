"""What loading, export and verify ask of a file format."""

import re
from collections.abc import Iterator, Mapping

from tokengraft.vocab.names import Files
from tokengraft.vocab.tokenizer_json import Document, token_ids


class Format:
    """Every method that takes a `document` takes the tokenizer.json that the file stands beside."""

    names: str  # a pattern for the file's name
    alone: str | None = None  # for a format that is a whole tokenizer, the name of such a file given by itself
    ranks_by_id = False  # whether its readers take a piece's id for the rank of its merge

    def is_named(self, name: str) -> bool:
        return re.fullmatch(self.names, name.rpartition("/")[2]) is not None

    def holds(self, content: bytes) -> bool:
        """Whether the content is of this format, where the name leaves that open."""
        return True

    def is_lone(self, content: bytes) -> bool:
        """Whether the content parses as this format, for a file whose name says nothing."""
        return self.holds(content)

    def pattern(self, content: bytes) -> str | None:
        """The split pattern, if the format has one."""
        return None

    def reserved(self, content: bytes) -> range:
        """The ids at which the format can hold no ordinary piece."""
        return range(0)

    def read(self, files: Files, name: str) -> Document:
        """The tokenizer.json for a folder that has none. Only for a format that can stand `alone`."""
        raise NotImplementedError

    def settings(self, files: Files, name: str) -> Document:
        """What tokenizer_config.json must gain, for transformers to load what `read` gives."""
        return {}

    def assumed(self, files: Files, name: str) -> Iterator[str]:
        """Notes on what `read` took from elsewhere than the files."""
        return iter(())

    def differences(self, content: bytes, document: Document) -> list[str]:
        """What shows that the file is stale: the pieces on which the two disagree."""
        raise NotImplementedError

    def write(self, content: bytes, document: Document) -> bytes:
        """The file again, with the document's vocabulary and all else as it was."""
        raise NotImplementedError

    def caveats(self, name: str, before: bytes, after: bytes) -> Iterator[str]:
        """Notes on which of its readers cannot use what `write` gave."""
        return iter(())


def misplaced(copy: Mapping[str, int], document: Document) -> Iterator[str]:
    """The pieces that a copy has at another id than the document, or lacks. It need not list added tokens."""
    ids, added = token_ids(document), {token["content"] for token in document.get("added_tokens") or []}
    yield from (piece for piece, i in copy.items() if ids.get(piece) != i)
    yield from (piece for piece in ids if piece not in copy and piece not in added)
