"""Users' text and names, as a report shows them."""

import regex


def legible(text: str) -> str:
    """Users' text with the characters spelled out that could steer a terminal or turn a line around."""
    return regex.sub(r"[\p{Cc}\p{Cs}\p{Bidi_Control}]", lambda found: ascii(found[0])[1:-1], text)


def counted(count: int, noun: str) -> str:
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"
