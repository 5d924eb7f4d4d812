"""Users' text and names, as a report shows them."""

from collections.abc import Sequence
from pathlib import PurePosixPath

import regex


def legible(text: str) -> str:
    """Users' text with the characters spelled out that could steer a terminal or turn a line around."""
    return regex.sub(r"[\p{Cc}\p{Cs}\p{Bidi_Control}]", lambda found: ascii(found[0])[1:-1], text)


def counted(count: int, noun: str) -> str:
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"


def short_names(sources: Sequence[str]) -> list[str]:
    """The last name of each source. Those that would be alike get their folder too, or else their number."""
    for length in (1, 2):
        names = ["/".join(PurePosixPath(source).parts[-length:]).lstrip("/") or source for source in sources]
        if len(set(names)) == len(names):
            return names
    return [f"{name} ({number})" for number, name in enumerate(names, 1)]
