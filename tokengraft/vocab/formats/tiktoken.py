"""tiktoken's rank files: on each line a piece in base64, and its id. They hold no split pattern or special tokens."""

import binascii
import codecs
import hashlib
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from typing import NamedTuple

from tokengraft.errors import TokengraftError
from tokengraft.vocab.configs import declared_tokens
from tokengraft.vocab.formats.ranks import RankedFormat, ordinary_ids
from tokengraft.vocab.names import MODEL, TOKENIZER_CONFIG, Files
from tokengraft.vocab.probing import LLAMA3_PATTERN, QWEN_PATTERN
from tokengraft.vocab.tokenizer_json import Document, piece_bytes, read_json, refuse_lfs_pointer, spell_bytes

_EMPTY = b"="  # the last piece of Whisper's file
_LINE = re.compile(rb"(?:\xef\xbb\xbf)?\s*([A-Za-z0-9+/]+={0,2}|=)[ \t]+(\d{1,9})[ \t]*(?:[\r\n]|\Z)")


class _Published(NamedTuple):
    """What its makers' code adds to a rank file."""

    name: str
    pattern: str
    special: list[str]
    settings: Document
    normalizer: Document | None = None


_LLAMA3_NAMED = "begin_of_text end_of_text reserved_special_token_0 reserved_special_token_1 finetune_right_pad_id "
_LLAMA3_NAMED += "step_id start_header_id end_header_id eom_id eot_id python_tag image"
# By the SHA-256 of the file.
_PUBLISHED = {
    "82e9d31979e92ab929cd544440f129d9ecd797b69e327f80f17e1c50d5551b55": _Published(
        "Llama 3",
        LLAMA3_PATTERN,
        [f"<|{name}|>" for name in [*_LLAMA3_NAMED.split(), *(f"reserved_special_token_{n}" for n in range(2, 246))]],
        {"bos_token": "<|begin_of_text|>", "eos_token": "<|end_of_text|>", "add_bos_token": True},
    ),
    "b2b1b8dfb5cc5f024bafc373121c6aba3f66f9a5a0269e243470a1de16a33186": _Published(
        "Qwen",
        QWEN_PATTERN,
        ["<|endoftext|>", "<|im_start|>", "<|im_end|>"],
        {"eos_token": "<|endoftext|>"},
        {"type": "NFC"},
    ),
}


@lru_cache(2)
def _ids(content: bytes) -> dict[str, int]:
    refuse_lfs_pointer(content, "The tiktoken rank file")
    content = content.removeprefix(codecs.BOM_UTF8)
    fields = content.split()
    with suppress(ValueError):
        raws = (b"" if field == _EMPTY else binascii.a2b_base64(field, strict_mode=True) for field in fields[::2])
        pieces = map(spell_bytes, raws)
        by_rank = dict(zip(map(int, fields[1::2]), pieces, strict=True))
        ids = {by_rank[rank]: rank for rank in sorted(by_rank) if rank >= 0}
        if 2 * len(ids) == len(fields):
            return ids
    raise TokengraftError(f"The tiktoken rank file is damaged: {_first_fault(content)}. Fetch it again.")


def _first_fault(content: bytes) -> str:
    seen: set[bytes | int] = set()
    for number, line in enumerate(content.splitlines(), 1):
        if entry := _LINE.fullmatch(line):
            if seen & (own := {entry[1], int(entry[2])}):
                return f"line {number:,} repeats a piece or a rank"
            seen |= own
        elif line.strip():
            return f"line {number:,} is not a piece in base64 and a rank"
    return "a piece is not valid base64"


def _dumps(ids: dict[str, int]) -> bytes:
    return b"".join(
        b"%s %d\n" % (binascii.b2a_base64(piece_bytes(piece), newline=False) or _EMPTY, i) for piece, i in ids.items()
    )


@lru_cache(2)
def _published(content: bytes) -> _Published | None:
    return _PUBLISHED.get(hashlib.sha256(_dumps(_ids(content))).hexdigest())


class TiktokenRanks(RankedFormat):
    names = r".*\.(tiktoken|model)"
    alone = "tokenizer.tiktoken"

    def holds(self, content: bytes) -> bool:
        return _LINE.match(content) is not None

    def ids(self, content: bytes) -> dict[str, int]:
        return _ids(content)

    def settings(self, files: Files, name: str) -> Document:
        published, declared = _published(files[name]), {token.content for token in declared_tokens(files)}
        if not published:
            return {}
        # A config may have given the special ids other names.
        named = {value for value in published.settings.values() if isinstance(value, str)}
        renamed = {token.id - len(_ids(files[name])) for token in declared_tokens(files)}
        kept = {token for n, token in enumerate(published.special) if n not in renamed}
        return published.settings if named <= kept | declared else {}

    def read(self, files: Files, name: str) -> Document:
        published, pattern = _published(files[name]), read_json(files, TOKENIZER_CONFIG).get("pat_str")
        if published:
            special = dict(enumerate(published.special, len(_ids(files[name]))))
            document = self.converted(files, name, str(pattern or published.pattern), special)
            return document | {"normalizer": published.normalizer}
        if not pattern:
            raise TokengraftError(
                "This is a tiktoken rank file, which holds no split pattern, and it is neither Llama 3's nor Qwen's. "
                f"Give the folder with its tokenizer.json, or put it in a folder as {MODEL}, with a {TOKENIZER_CONFIG} "
                'such as {"pat_str": "PATTERN", "added_tokens_decoder": {"ID": {"content": "<|endoftext|>"}}}.'
            )
        return self.converted(files, name, str(pattern), {})

    def assumed(self, files: Files, name: str) -> Iterator[str]:
        if published := _published(files[name]):
            yield (
                f"A rank file holds no split pattern or special tokens. This one is {published.name}'s, so it was "
                f"given those of {published.name}, wherever no {TOKENIZER_CONFIG} says otherwise."
            )

    def write(self, content: bytes, document: Document) -> bytes:
        return _dumps(ordinary_ids(document))

    def caveats(self, name: str, before: bytes, after: bytes) -> Iterator[str]:
        if len(_ids(before)) < len(_ids(after)):
            yield (
                f"{name} has more ranks than before, and the special tokens keep their ids among them. Give tiktoken "
                "those ids from tokenizer.json. Code that numbers them after the last rank, as Meta's does, cannot "
                "use the file."
            )
