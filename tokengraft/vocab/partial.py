"""Byte-level pieces that start or end inside a UTF-8 character."""

from functools import cache

import regex

_OPEN_END = regex.compile(rb"(?:[\xc2-\xdf]|[\xe0-\xef][\x80-\xbf]?|[\xf0-\xf4][\x80-\xbf]{0,2})\Z")
_LAST_THREE = regex.compile(rb"[\x80-\xbf]{3}")
_UNASSIGNED = regex.compile(r"\p{Cn}")


def starts_inside(raw: bytes) -> bool:
    return raw[0] & 0xC0 == 0x80


def ends_inside(raw: bytes) -> bool:
    return _OPEN_END.search(raw[-3:]) is not None


@cache
def _completions(lead: bytes) -> str:
    """Every assigned character that starts with these bytes."""
    size = 2 if lead[0] < 0xE0 else 3 if lead[0] < 0xF0 else 4
    endings = [lead]
    for _ in range(size - len(lead)):
        endings = [start + bytes([byte]) for start in endings for byte in range(0x80, 0xC0)]
    return _UNASSIGNED.sub("", b"".join(endings).decode(errors="ignore"))


def possible_characters(raw: bytes) -> list[str]:
    """For each end that is cut and narrows the choice, the characters that it can be a part of."""
    found = []
    if (lead := _OPEN_END.search(raw[-3:])) and not (len(lead[0]) == 1 and lead[0][0] >= 0xF0):
        found.append(_completions(lead[0]))
    if tail := _LAST_THREE.match(raw):
        whole = b"".join(bytes([first]) + tail[0] for first in range(0xF0, 0xF5))
        found.append(_UNASSIGNED.sub("", whole.decode(errors="ignore")))
    return list(filter(None, found))
