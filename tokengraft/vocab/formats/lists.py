"""`vocab.json`, `merges.txt` and `vocab.txt`, which slow tokenizers and some converters prefer to tokenizer.json."""

from tokengraft.vocab.formats.format import Format, misplaced
from tokengraft.vocab.tokenizer_json import Document, merge_pairs, read_json


def _lines(content: bytes) -> list[str]:
    # Not splitlines, since a piece may hold another line separator.
    return content.decode("utf-8-sig", "replace").replace("\r\n", "\n").rstrip("\n").split("\n")


class VocabJson(Format):
    names = r"vocab\.json"

    def differences(self, content: bytes, document: Document) -> list[str]:
        return list(misplaced(read_json({"vocab.json": content}, "vocab.json"), document))


class VocabTxt(Format):
    names = r"vocab\.txt"

    def differences(self, content: bytes, document: Document) -> list[str]:
        return list(misplaced({piece: i for i, piece in enumerate(_lines(content))}, document))


class MergesTxt(Format):
    names = r"merges\.txt"

    def _merges(self, document: Document) -> list[str]:
        return list(map(" ".join, merge_pairs(document["model"]))) if "merges" in document["model"] else []

    def differences(self, content: bytes, document: Document) -> list[str]:
        theirs, ours = (
            [line for line in _lines(content) if line and not line.startswith("#version")],
            self._merges(document),
        )
        return [] if theirs == ours else sorted(set(theirs) ^ set(ours)) or ["their order"]
