"""Mistral's `tekken.json`: a split pattern, a block of special ids, and then the ranks."""

import base64
import json
from functools import lru_cache
from typing import NamedTuple

from tokengraft.errors import TokengraftError
from tokengraft.vocab.formats.ranks import RankedFormat, ordinary_ids
from tokengraft.vocab.names import TEKKEN, Files
from tokengraft.vocab.probing import split_patterns
from tokengraft.vocab.tokenizer_json import Document, json_object, piece_bytes, read_json, spell_bytes

# Files up to version 7 list no special tokens, and mistral-common takes them to be these.
_UNLISTED = (
    "<unk> <s> </s> [INST] [/INST] [AVAILABLE_TOOLS] [/AVAILABLE_TOOLS] [TOOL_RESULTS] [/TOOL_RESULTS] [TOOL_CALLS] "
    "[IMG] <pad> [IMG_BREAK] [IMG_END] [PREFIX] [MIDDLE] [SUFFIX] [SYSTEM_PROMPT] [/SYSTEM_PROMPT] [TOOL_CONTENT]"
)
_MOST_SPECIAL = 100_000  # published files have 1,000. They need not be listed, so the file's size is no bound.


class _Tekken(NamedTuple):
    rest: Document  # all but the ranks
    special: dict[int, str]
    ids: dict[str, int]


@lru_cache(2)
def _parse(content: bytes) -> _Tekken:
    document = read_json({TEKKEN: content}, TEKKEN)
    try:
        config = document["config"]
        first, size = config["default_num_special_tokens"], config["default_vocab_size"]
        if type(first) is not int or type(size) is not int or not 0 <= first <= min(size, _MOST_SPECIAL):
            raise ValueError("its sizes make no sense")
        # The file may hold more ranks than the model uses.
        used = document["vocab"][: size - first]
        pieces = (spell_bytes(base64.b64decode(entry["token_bytes"], validate=True)) for entry in used)
        ids = {piece: i for i, piece in enumerate(pieces, first)}
        if len(ids) != size - first or any(entry["rank"] != rank for rank, entry in enumerate(used)):
            raise ValueError("its ranks do not fill its size once each")
        listed = [token["token_str"] for token in document.get("special_tokens") or []] or _UNLISTED.split()
        if not all(isinstance(text, str) and text for text in [config["pattern"], *listed]):
            raise ValueError("its pattern or a special token is not text")
        json.dumps(document | {"vocab": None}, ensure_ascii=False).encode()  # fails on half a surrogate pair
        special = {i: listed[i] if i < len(listed) else f"<SPECIAL_{i}>" for i in range(first)}
        if len(set(special.values())) < first:
            raise ValueError("it has a special token twice")
    except (ValueError, LookupError, TypeError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise TokengraftError(f"{TEKKEN} is damaged: {cause}. Fetch it again.") from error
    return _Tekken(document | {"vocab": None}, special, ids)


def _entry(rank: int, raw: bytes) -> Document:
    text = raw.decode(errors="ignore")
    return {
        "rank": rank,
        "token_bytes": base64.b64encode(raw).decode(),
        "token_str": text if text.encode() == raw else None,
    }


class TekkenJson(RankedFormat):
    names = r".*tekken.*\.json"
    alone = TEKKEN

    def is_lone(self, content: bytes) -> bool:
        document = json_object(content)
        return isinstance(document.get("config"), dict) and isinstance(document.get("vocab"), list)

    def ids(self, content: bytes) -> dict[str, int]:
        return _parse(content).ids

    def pattern(self, content: bytes) -> str:
        return _parse(content).rest["config"]["pattern"]

    def reserved(self, content: bytes) -> range:
        return range(len(_parse(content).special))

    def settings(self, files: Files, name: str) -> Document:
        special = _parse(files[name]).special.values()
        roles = {"unk_token": "<unk>", "bos_token": "<s>", "eos_token": "</s>", "pad_token": "<pad>"}
        return {role: token for role, token in roles.items() if token in special} | {"add_bos_token": "<s>" in special}

    def read(self, files: Files, name: str) -> Document:
        return self.converted(files, name, self.pattern(files[name]), _parse(files[name]).special)

    def write(self, content: bytes, document: Document) -> bytes:
        """The unused ranks are dropped, since one of them may be a new piece."""
        rest, special, _ = _parse(content)
        vocab = [_entry(i - len(special), piece_bytes(piece)) for piece, i in ordinary_ids(document).items()]
        sizes = {"num_vocab_tokens": len(vocab), "default_vocab_size": len(vocab) + len(special)}
        config = rest["config"] | sizes | {"pattern": split_patterns(document)[0]}
        edits = {"config": config, "vocab": vocab}
        named = {token["id"]: token["content"] for token in document["added_tokens"] if token["id"] in special}
        if renamed := [i for i, text in named.items() if text != special[i]]:
            listed = rest.get("special_tokens") or []
            listed = listed + [{"rank": i, "is_control": True} for i in range(len(listed), max(renamed) + 1)]
            edits["special_tokens"] = [
                entry | {"token_str": named.get(i, special[i])} for i, entry in enumerate(listed)
            ]
        return json.dumps(rest | edits, ensure_ascii=False).encode()
