"""Reading and editing the `tokenizer.json` of the tokenizers library."""

import codecs
import json
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from functools import lru_cache
from typing import Any

from tokenizers import Tokenizer

from tokengraft.errors import TokengraftError

Document = dict[str, Any]
Pair = tuple[str, str]
BYTE_LEVEL: Document = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True, "use_regex": False}
KEPT = 3  # parsed files: a base, its adapted vocabulary and the result's folder

# A byte-level piece spells each byte as one printable character.
_PRINTABLE = [*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100)]
_OTHERS = [byte for byte in range(256) if byte not in _PRINTABLE]
_SPELLING = {byte: byte for byte in _PRINTABLE} | {byte: 256 + i for i, byte in enumerate(_OTHERS)}
_TABLE = "".join(chr(_SPELLING[byte]) for byte in range(256))
_BYTES = codecs.charmap_build(_TABLE)


def piece_bytes(piece: str) -> bytes:
    try:
        return codecs.charmap_encode(piece, "strict", _BYTES)[0]
    except UnicodeEncodeError:  # an added token is plain text
        return piece.encode()


def spell_bytes(raw: bytes) -> str:
    return codecs.charmap_decode(raw, "strict", _TABLE)[0]


def refuse_lfs_pointer(content: bytes, name: str) -> None:
    if content.startswith(b"version https://git-lfs"):
        raise TokengraftError(f"{name} is a Git LFS pointer, not the file itself. Run `git lfs pull`.")


def read_json(files: Mapping[str, bytes], name: str) -> Document:
    """One of a model's JSON files, or {} if it has none of that name."""
    refuse_lfs_pointer(content := files.get(name, b"{}"), name)
    try:
        document = json.loads(content)
    except (ValueError, RecursionError) as error:
        raise TokengraftError(f"{name} is damaged ({error}). Fetch it again.") from error
    if not isinstance(document, dict):
        raise TokengraftError(f"{name} is damaged: it is not a JSON object. Fetch it again.")
    return document


def json_object(content: bytes) -> Document:
    """Or {} if the content is anything else."""
    try:
        return read_json({"": content}, "")
    except TokengraftError:
        return {}


def backend(source: Document | bytes) -> Tokenizer:
    """The tokenizer, with the truncation and padding off that would falsify counts."""
    if isinstance(source, bytes):
        refuse_lfs_pointer(source, "tokenizer.json")
    try:
        tokenizer = Tokenizer.from_str(source.decode("utf-8-sig") if isinstance(source, bytes) else json.dumps(source))
    except Exception as error:  # the library raises nothing more exact
        raise TokengraftError(
            f"tokenizer.json is damaged, or is for a newer tokenizers library ({error}). Fetch it again, or upgrade."
        ) from error
    tokenizer.no_truncation()
    tokenizer.no_padding()
    return tokenizer


shared_backend = lru_cache(KEPT)(backend)  # by content; never change what it returns


def model_type(document: Document) -> str:
    """Old files name no type, and are told apart by their fields."""
    model = document.get("model")
    if not isinstance(model, dict) or "vocab" not in model:
        raise TokengraftError("tokenizer.json is damaged: it has no vocabulary. Fetch it again.")
    untyped = "BPE" if "merges" in model else "Unigram" if isinstance(model["vocab"], list) else "WordPiece"
    return model.get("type") or untyped


def steps(component: Document | None) -> Iterator[Document]:
    """The steps of a normalizer or pre-tokenizer, with sequences flattened."""
    if component and component["type"] == "Sequence":
        for step in component.get("normalizers") or component.get("pretokenizers") or []:
            yield from steps(step)
    elif component:
        yield component


def is_byte_level(document: Document) -> bool:
    return any(step["type"] == "ByteLevel" for step in steps(document.get("pre_tokenizer")))


def word_mark(document: Document) -> str | None:
    """What marks the inside or the end of a word, as `##` and `</w>` do."""
    return document["model"].get("continuing_subword_prefix") or document["model"].get("end_of_word_suffix")


def token_ids(document: Document) -> dict[str, int]:
    vocab = document["model"]["vocab"]
    ids = {piece: i for i, (piece, _) in enumerate(vocab)} if isinstance(vocab, list) else dict(vocab)
    return ids | {token["content"]: token["id"] for token in document.get("added_tokens") or []}


def unknown_id(document: Document) -> int | None:
    model = document["model"]
    return model["vocab"].get(model["unk_token"]) if model.get("unk_token") else model.get("unk_id")


def merge_pairs(model: Document) -> Iterator[Pair]:
    merges = model["merges"]
    return map(tuple, (merge.split(" ") for merge in merges) if merges and isinstance(merges[0], str) else merges)


def merges_by_id(vocab: Mapping[str, int]) -> list[Pair]:
    """The merges of a vocabulary whose ids are its ranks, as in tiktoken: every split of each piece, by its id."""
    merges: list[Pair] = []
    for piece in sorted(vocab, key=vocab.__getitem__):
        found = [(piece[:i], piece[i:]) for i in range(1, len(piece)) if piece[:i] in vocab and piece[i:] in vocab]
        merges += sorted(found, key=lambda pair: vocab[pair[0]])
    return merges


def without_added(document: Document, gone: Collection[str]) -> Document:
    kept = [token for token in document.get("added_tokens") or [] if token["content"] not in gone]
    return document | {"added_tokens": kept}


def edit_unigram(document: Document, written: Mapping[int, tuple[str, float]], gone: Collection[str]) -> Document:
    """A copy with scored pieces written at ids, and the pieces in `gone` removed."""
    vocab = list(document["model"]["vocab"])
    if max(written) >= len(vocab):
        # Added tokens are numbered from the end of the vocabulary. Entered in it, they stay put when it grows.
        later = sorted((i, token) for token, i in token_ids(document).items() if i >= len(vocab))
        vocab += [[token, 0.0] for _, token in later]
    for i, scored in sorted(written.items()):
        vocab[i : i + 1] = [list(scored)]
    return without_added(document, gone) | {"model": document["model"] | {"vocab": vocab}}


def edit_bpe(
    document: Document,
    written: Mapping[int, str],
    gone: Collection[str],
    merges: Sequence[Pair],
    stays_last: Callable[[Pair], bool] = lambda _: False,
) -> Document:
    """A copy with pieces written at ids, the pieces in `gone` removed, and new merges after the base's."""
    model = document["model"]
    # Added tokens are numbered from the end of the vocabulary. Entered in it, they stay put when it grows past them.
    vocab = token_ids(document) if max(written, default=0) >= len(model["vocab"]) else model["vocab"]
    by_id = {i: piece for piece, i in vocab.items()} | dict(written)
    if "merges" not in model:
        return without_added(document, gone) | {"model": model | {"vocab": {by_id[i]: i for i in sorted(by_id)}}}
    pairs = [pair for pair in merge_pairs(model) if not (pair[0] in gone or pair[1] in gone or "".join(pair) in gone)]
    end = len(pairs)
    while end and stays_last(pairs[end - 1]):
        end -= 1
    pairs[end:end] = merges
    as_strings = bool(model["merges"]) and isinstance(model["merges"][0], str)
    edits = {
        "vocab": {by_id[i]: i for i in sorted(by_id)},
        "merges": [" ".join(pair) for pair in pairs] if as_strings else pairs,
    }
    return without_added(document, gone) | {"model": model | edits}


def new_document(added: Iterable[Document], **parts: Any) -> Document:
    """A tokenizer.json with these added tokens, and with its steps and its model by their keys."""
    start = {"version": "1.0", "truncation": None, "padding": None}
    return start | {"added_tokens": sorted(added, key=lambda token: token["id"])} | parts


def split_step(pattern: str) -> Document:
    return {"type": "Split", "pattern": {"Regex": pattern}, "behavior": "Isolated", "invert": False}


def replace_step(content: str, **pattern: str) -> Document:
    """The pattern is given as `Regex` or as `String`."""
    return {"type": "Replace", "pattern": pattern, "content": content}


def dumps_config(config: Document) -> bytes:
    return json.dumps(config, ensure_ascii=False, indent=2).encode() + b"\n"


def dumps_tokenizer(document: Document) -> bytes:
    """tokenizer.json with each merge as one string, since tokenizers before 0.20 cannot read pairs."""
    merges = document["model"].get("merges")
    if merges and not isinstance(merges[0], str):
        joined = list(map(" ".join, merges))
        # The library splits such a string at its space, and skips one that looks like the header of merges.txt.
        if all(merge.count(" ") == 1 and not merge.startswith("#version") for merge in joined):
            document = document | {"model": document["model"] | {"merges": joined}}
    return json.dumps(document, ensure_ascii=False, check_circular=False).encode()
