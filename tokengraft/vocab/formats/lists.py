"""Plain lists of pieces: `vocab.json` and `merges.txt`, which slow tokenizers prefer, and BERT's `vocab.txt`."""

import json
from collections.abc import Iterator

from tokengraft.errors import TokengraftError
from tokengraft.vocab.configs import added_token, content, declared_tokens, settings_of
from tokengraft.vocab.formats.format import Format, misplaced
from tokengraft.vocab.names import TOKENIZER_CONFIG, VOCAB, Files
from tokengraft.vocab.tokenizer_json import (
    Document,
    merge_pairs,
    new_document,
    read_json,
    refuse_lfs_pointer,
    token_ids,
)

_ROLES = {"unk": "[UNK]", "cls": "[CLS]", "sep": "[SEP]", "pad": "[PAD]", "mask": "[MASK]"}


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


def _lowercases(files: Files, pieces: list[str]) -> bool:
    """transformers does so unless told otherwise. A file with no config shows it by its pieces."""
    if TOKENIZER_CONFIG in files:
        return bool(settings_of(files).get("do_lower_case", True))
    return all(piece == piece.lower() for piece in pieces if not piece.startswith(("[", "<")))


class VocabTxt(Format):
    names = r"vocab\.txt"
    alone = VOCAB

    def is_lone(self, content: bytes) -> bool:
        return _ROLES["unk"] in lines_of(content)

    def settings(self, files: Files, name: str) -> Document:
        pieces = lines_of(files[name])
        roles = {f"{role}_token": token for role, token in _ROLES.items() if token in pieces}
        return roles | {"tokenizer_class": "BertTokenizer", "do_lower_case": _lowercases(files, pieces)}

    def read(self, files: Files, name: str) -> Document:
        refuse_lfs_pointer(files[name], name)
        pieces, config = lines_of(files[name]), settings_of(files)
        ids = {piece: i for i, piece in enumerate(pieces)}
        roles = {role: content(config.get(f"{role}_token") or token) for role, token in _ROLES.items()}
        if lacking := [roles[role] for role in ("unk", "cls", "sep") if roles[role] not in ids]:
            raise TokengraftError(
                f"{name} is not BERT's kind: it lacks {lacking[0]}. Give a folder with tokenizer.json."
            )
        if twice := [piece for i, piece in enumerate(pieces) if ids[piece] != i]:
            raise TokengraftError(
                f"{name} has {twice[0]!r} on two lines, which leaves a row without a piece. Rename the first to "
                "[unusedN], with a number that is new, in a copy of the folder."
            )
        added = {ids[token]: added_token(ids[token], token, special=True) for token in roles.values() if token in ids}
        for _, i, text, flags in declared_tokens(files):
            added[i] = added_token(i, text, special=i in added) | flags
        return new_document(
            added.values(),
            normalizer={
                "type": "BertNormalizer",
                "clean_text": True,
                "handle_chinese_chars": bool(config.get("tokenize_chinese_chars", True)),
                "strip_accents": config.get("strip_accents"),
                "lowercase": _lowercases(files, pieces),
            },
            pre_tokenizer={"type": "BertPreTokenizer"},
            post_processor={"type": "BertProcessing", **{r: [roles[r], ids[roles[r]]] for r in ("sep", "cls")}},
            decoder={"type": "WordPiece", "prefix": "##", "cleanup": True},
            model={
                "type": "WordPiece",
                "unk_token": roles["unk"],
                "continuing_subword_prefix": "##",
                "max_input_chars_per_word": 100,
                "vocab": ids,
            },
        )

    def assumed(self, files: Files, name: str) -> Iterator[str]:
        if "do_lower_case" not in settings_of(files):
            case = "lowercased" if _lowercases(files, lines_of(files[name])) else "kept in its case"
            yield f"Text is {case}, since no do_lower_case in a {TOKENIZER_CONFIG} says otherwise."

    def differences(self, content: bytes, document: Document) -> list[str]:
        return list(misplaced({piece: i for i, piece in enumerate(lines_of(content))}, document))

    def write(self, content: bytes, document: Document) -> bytes:
        return "".join(f"{piece}\n" for piece in listed_ids(document, lines_of(content))).encode()
