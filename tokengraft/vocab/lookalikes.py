"""Guessing whether a setting that we do not know holds a token's id, an offset or the vocabulary's size."""

import re
from collections.abc import Collection, Sequence
from typing import Any

_LENGTHS = {
    "position", "positions", "len", "length", "seq", "ctx", "context", "window", "theta", "rate", "samples", "pixels",
    "edge", "step", "steps", "hidden", "intermediate", "ffn",
}  # fmt: skip
_COUNTS = {"num", "n", "max", "min", "per"}
# Other things that are numbered. There are thousands of the first kind, and few of the second.
_MANY = {"label", "labels", "codec", "codebook", "t2u", "vocoder", "char", "stream", "tag", "subs", "type"}
_FEW = {
    "layer", "layers", "block", "blocks", "head", "heads", "expert", "experts", "channel", "class", "speaker", "hook",
    "prompt", "device", "lang", "task",
}  # fmt: skip
_TOKENS = {"token", "tokens", "vocab", "vocabulary"}
_INDICES = {"idx", "index", "indices", "offset"}
_LOW = 256  # an index below this is mostly that of a layer


def words_of(key: str) -> list[str]:
    return re.findall(r"t2u|[a-z]+", re.sub(r"(?<=[a-z])(?=[A-Z])", "_", key).lower()) or [""]


def is_keyed_by_id(value: Any) -> bool:
    return isinstance(value, dict) and bool(value) and all(key.isascii() and key.isdecimal() for key in value)


def _least_id(words: Sequence[str], value: Any) -> int | None:
    """From which number on a setting of this name may hold ids."""
    last, about_tokens = words[-1], not _TOKENS.isdisjoint(words)
    if last in ("id", "ids") or (is_keyed_by_id(value) and (about_tokens or "id" in words or "bias" in words)):
        return 0 if about_tokens or _FEW.isdisjoint(words) else _LOW
    if not _COUNTS.isdisjoint(words):
        return None
    if about_tokens and isinstance(value, list | dict):
        return 0
    if about_tokens and last in {*_INDICES, "token", "start", "begin", "end"}:
        return 0
    return _LOW if last in _INDICES else None


def _is_telling(number: int, sizes: Collection[int], special: Collection[int]) -> bool:
    """Whether this number would be a strange coincidence under any name. A round one could be any width."""
    if number in sizes:
        return number > 2**14 or (number > _LOW and number.bit_count() > 1)
    return number in special and number > 1000 and number % 64 != 0 and number % 100 != 0


def suspects(
    key: str, value: Any, numbers: Sequence[int], sizes: Collection[int], special: Collection[int]
) -> list[int]:
    """Those of a setting's `numbers` that its name, or their very values, tie to a vocabulary of one of these sizes."""
    words = words_of(key)
    if isinstance(value, list) and len(value) in sizes and len(value) > _LOW:
        return [len(value)]  # an entry for each id
    if not _MANY.isdisjoint(words) or (not _LENGTHS.isdisjoint(words) and words[-1] not in ("id", "ids")):
        return []
    least = _least_id(words, value)
    if least is None and "vocab" in words:
        least = int(0.9 * min(sizes))
    possible = (i for i in numbers if 0 <= i <= 1.1 * max(sizes))
    return [i for i in possible if (least is not None and i >= least) or _is_telling(i, sizes, special)]
