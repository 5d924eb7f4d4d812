"""`vocab.json` and `merges.txt`, which slow tokenizers and some converters prefer to tokenizer.json."""

import json

from tokengraft.vocab.formats.format import Format, misplaced
from tokengraft.vocab.tokenizer_json import Document, merge_pairs, read_json, token_ids


def lines_of(content: bytes) -> list[str]:
    # Not splitlines, since a piece may hold another line separator.
    return content.decode("utf-8-sig", "replace").replace("\r\n", "\n").rstrip("\n").split("\n")


def listed_ids(document: Document, old: list[str]) -> dict[str, int]:
    """The pieces in order, with those added tokens that the model or the old copy lists among them."""
    unlisted = {token["content"] for token in document.get("added_tokens") or []}.difference(old)
    unlisted -= set(document["model"]["vocab"] if isinstance(document["model"]["vocab"], dict) else ())
    ids = token_ids(document)
    return {piece: ids[piece] for piece in sorted(ids, key=ids.__getitem__) if piece not in unlisted}


class VocabJson(Format):
    names = r"vocab\.json"

    def differences(self, content: bytes, document: Document) -> list[str]:
        return list(misplaced(read_json({"vocab.json": content}, "vocab.json"), document))

    def write(self, content: bytes, document: Document) -> bytes:
        return json.dumps(listed_ids(document, list(json.loads(content))), ensure_ascii=False).encode()


class MergesTxt(Format):
    names = r"merges\.txt"

    def _merges(self, document: Document) -> list[str]:
        return list(map(" ".join, merge_pairs(document["model"]))) if "merges" in document["model"] else []

    def differences(self, content: bytes, document: Document) -> list[str]:
        theirs, ours = (
            [line for line in lines_of(content) if line and not line.startswith("#version")],
            self._merges(document),
        )
        return [] if theirs == ours else sorted(set(theirs) ^ set(ours)) or ["their order"]

    def write(self, content: bytes, document: Document) -> bytes:
        # Slow tokenizers skip the first line, whatever it holds.
        header = lines_of(content)[0] if b"#version" in content[:20] else "#version: 0.2"
        return "".join(f"{line}\n" for line in [header, *self._merges(document)]).encode()
