"""What a piece may hold under a byte-level pre-tokenizer: any part of a pre-token."""

from collections.abc import Callable, Sequence
from functools import cache
from itertools import accumulate, product

import regex

from tokengraft.vocab.scripts import characters_in
from tokengraft.vocab.tokenizer_json import piece_bytes, spell_bytes
from tokengraft.vocab.vocabulary import Shape, count_parts

# The first bytes of a character whose last ones are missing.
OPEN_END = regex.compile(rb"(?:[\xc2-\xdf]|[\xe0-\xef][\x80-\xbf]?|[\xf0-\xf4][\x80-\xbf]{0,2})\Z")
_LAST_THREE = regex.compile(rb"[\x80-\xbf]{3}")
_UNASSIGNED = regex.compile(r"\p{Cn}")


def starts_inside(raw: bytes) -> bool:
    return raw[0] & 0xC0 == 0x80


def ends_inside(raw: bytes) -> bool:
    return OPEN_END.search(raw[-3:]) is not None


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
    if (lead := OPEN_END.search(raw[-3:])) and not (len(lead[0]) == 1 and lead[0][0] >= 0xF0):
        found.append(_completions(lead[0]))
    if tail := _LAST_THREE.match(raw):
        whole = b"".join(bytes([first]) + tail[0] for first in range(0xF0, 0xF5))
        found.append(_UNASSIGNED.sub("", whole.decode(errors="ignore")))
    return list(filter(None, found))


class PreTokenShape(Shape):
    def __init__(
        self, pre_tokens: Callable[[str], list[str]], pattern: regex.Pattern[str] | None, targets: Sequence[str]
    ) -> None:
        """`pattern` finds the same parts as `pre_tokens`, several times quicker."""
        self._pre_tokens, self._pattern = pre_tokens, pattern
        # A part of a pre-token may not be one by itself, so it is also tried between letters and after a sign.
        letters = [characters_in(rf"[\p{{sc={script}}}&&\p{{L}}]")[:1] for script in targets]
        self._contexts = list(product(["", *letters, "!"], ["", "a"]))

    def violation(self, piece: str) -> str | None:
        text = piece_bytes(piece).decode(errors="ignore")
        for before, after in self._contexts:
            start, end = len(before.encode()), len((before + text).encode())
            if not any(start < cut < end for cut in accumulate(map(len, self._pre_tokens(before + text + after)))):
                return None
        return "the base's pre-tokenizer cuts it apart"

    def runs(self, texts: Sequence[str], counts: Sequence[int]) -> dict[str, int]:
        if not self._pattern:
            return count_parts(texts, counts, self._pre_tokens)
        parts = count_parts(texts, counts, self._pattern.findall)
        return dict(zip(map(spell_bytes, map(str.encode, parts)), parts.values(), strict=True))

    def keeps_characters_whole(self, left: str, right: str) -> bool:
        """A character is completed from its first byte on, and only then joined to the next."""
        first = piece_bytes(left)
        return not starts_inside(first) and (ends_inside(first) or not ends_inside(piece_bytes(right)))
