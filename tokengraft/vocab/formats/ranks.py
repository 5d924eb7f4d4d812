"""Rank files, whose pieces are raw bytes, and in which a piece's id is also its merge rank.

tiktoken's has on each line a piece in base64 and its id, and no split pattern or special tokens. Mistral's
`tekken.json` has a split pattern, a block of special ids, and then the ranks.
"""

import base64
import binascii
import codecs
import hashlib
import json
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import lru_cache
from itertools import repeat
from typing import NamedTuple

from tokenizers import Regex

from tokengraft.errors import TokengraftError
from tokengraft.vocab.configs import added_token, declared_tokens, post_processor
from tokengraft.vocab.formats.format import Format, misplaced
from tokengraft.vocab.names import JSON, MODEL, TEKKEN, TOKENIZER_CONFIG, Files
from tokengraft.vocab.patterns import LLAMA3_PATTERN, QWEN_PATTERN, split_patterns
from tokengraft.vocab.tokenizer_json import (
    BYTE_LEVEL,
    Document,
    json_object,
    merge_pairs,
    merges_by_id,
    new_document,
    piece_bytes,
    read_json,
    refuse_lfs_pointer,
    spell_bytes,
    split_step,
)

_LONGEST = 10_000  # finding a piece's merges takes the square of its length
_EMPTY = b"="  # the last piece of Whisper's file
_LINE = re.compile(rb"(?:\xef\xbb\xbf)?\s*([A-Za-z0-9+/]+={0,2}|=)[ \t]+(\d{1,9})[ \t]*(?:[\r\n]|\Z)")
# Files up to version 7 list no special tokens, and mistral-common takes them to be these.
_UNLISTED = (
    "<unk> <s> </s> [INST] [/INST] [AVAILABLE_TOOLS] [/AVAILABLE_TOOLS] [TOOL_RESULTS] [/TOOL_RESULTS] [TOOL_CALLS] "
    "[IMG] <pad> [IMG_BREAK] [IMG_END] [PREFIX] [MIDDLE] [SUFFIX] [SYSTEM_PROMPT] [/SYSTEM_PROMPT] [TOOL_CONTENT]"
)
_MOST_SPECIAL = 100_000  # published files have 1,000. They need not be listed, so the file's size is no bound.


def ordinary_ids(document: Document) -> dict[str, int]:
    """The pieces that are not added tokens, in the order of their ids."""
    vocab, added = document["model"]["vocab"], {token["content"] for token in document.get("added_tokens") or []}
    return {piece: vocab[piece] for piece in sorted(vocab, key=vocab.__getitem__) if piece not in added}


def _late_merges(document: Document) -> list[str]:
    """The pieces whose merge comes right after that of a piece with a higher id."""
    made = list(map("".join, merge_pairs(document["model"])))
    ids = list(map(document["model"]["vocab"].get, made, repeat(-1)))
    return [] if ids == sorted(ids) else [made[n] for n in range(1, len(ids)) if ids[n] < ids[n - 1]]


def _check_pattern(pattern: str, name: str) -> None:
    try:
        Regex(pattern)
    except Exception as error:  # the library raises nothing more exact
        raise TokengraftError(f"The split pattern of {name} is not a valid regex ({error}). Mend it.") from error


class RankedFormat(Format):
    ranks_by_id = True

    def ids(self, content: bytes) -> dict[str, int]:
        """The id of each ordinary piece, as tokenizer.json spells it."""
        raise NotImplementedError

    def differences(self, content: bytes, document: Document) -> list[str]:
        if "merges" not in document["model"]:
            return [f"{JSON} is not BPE"]
        return list(misplaced(self.ids(content), document)) or _late_merges(document)

    def converted(self, files: Files, name: str, pattern: str, special: Mapping[int, str]) -> Document:
        """The tokenizer.json that gives tiktoken's ids. Tokens that the configs declare take the place of `special`."""
        ids, declared = self.ids(files[name]), declared_tokens(files)
        if lacking := sum(spell_bytes(bytes([byte])) not in ids for byte in range(256)):
            raise TokengraftError(f"{name} is damaged: it lacks {lacking} of the 256 bytes. Fetch it again.")
        if max(map(len, ids)) > _LONGEST:
            raise TokengraftError(f"{name} is damaged: it has a piece of over {_LONGEST:,} bytes. Fetch it again.")
        _check_pattern(pattern, name)
        taken, names = set(ids.values()), {token.content for token in declared}
        added = {i: added_token(i, text, special=True) for i, text in special.items() if text not in names}
        added |= {i: added_token(i, text, special=True) | flags for _, i, text, flags in declared}
        if clashes := [token["content"] for i, token in added.items() if i in taken or token["content"] in ids]:
            raise TokengraftError(
                f"{clashes[0]!r} is an added or special token, but {name} has an ordinary piece with that text or id. "
                "Give a folder whose files belong together."
            )
        if (size := max([*taken, *added]) + 1) > 2 * (len(taken) + len(added)):
            raise TokengraftError(f"{name} is damaged: most ids below {size:,} have no piece. Fetch it again.")
        for i in set(range(size)) - taken - added.keys():  # tokenizer.json cannot leave an id out
            added[i] = added_token(i, f"<|unassigned_{i}|>", special=True)
        every = ids | {token["content"]: i for i, token in added.items()}
        # The library numbers added tokens from the end of the vocabulary, unless they are entered in it.
        vocab = ids if max(taken) < len(taken) else dict(sorted(every.items(), key=lambda entry: entry[1]))
        stated = {key: value for key, value in read_json(files, TOKENIZER_CONFIG).items() if value is not None}
        split = split_step(pattern)
        return new_document(
            added.values(),
            normalizer=None,
            pre_tokenizer={"type": "Sequence", "pretokenizers": [split, BYTE_LEVEL]},
            post_processor=post_processor(self.settings(files, name) | stated, every),
            decoder=BYTE_LEVEL,
            model={"type": "BPE", "ignore_merges": True, "vocab": vocab, "merges": merges_by_id(ids)},
        )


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
