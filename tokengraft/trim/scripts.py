"""Which text and which pieces belong to a set of kept scripts. Digits, punctuation and symbols belong to every set."""

import sys
import unicodedata
from collections.abc import Iterable
from functools import cache

import regex
from tokenizers import Tokenizer

from tokengraft.vocab.pre_token_shape import OPEN_END


@cache
def _decomposable() -> str:
    return "".join(filter(unicodedata.decomposition, map(chr, range(min(0x30000, sys.maxunicode)))))


class KeptScripts:
    def __init__(self, names: Iterable[str]) -> None:
        classes = "".join(rf"\p{{sc={name}}}" for name in (*names, "Common", "Inherited", "Unknown"))
        self._own, self.foreign = regex.compile(f"[{classes}]"), regex.compile(f"[^{classes}]")
        self._can_complete = cache(self._completes)

    def holds(self, text: str) -> bool:
        return not self.foreign.search(text)

    def holds_bytes(self, raw: bytes) -> bool:
        """Whether these bytes can occur in kept text. They may start and end inside a character."""
        lead = OPEN_END.search(raw)
        return self.holds(raw.decode(errors="ignore")) and (not lead or self._can_complete(lead[0]))

    def _completes(self, lead: bytes) -> bool:
        size = 2 if lead[0] < 0xE0 else 3 if lead[0] < 0xF0 else 4
        first = lead[0] & (0x7F >> size)
        for byte in lead[1:].ljust(size - 1, b"\x80"):
            first = first << 6 | byte & 0x3F
        points = range(first, min(first + 64 ** (size - len(lead)), sys.maxunicode + 1))
        return self._own.search("".join(map(chr, points))) is not None

    def borrowed(self, tokenizer: Tokenizer) -> set[str]:
        """Other scripts' letters that the normalizer makes of kept characters, as NFKC makes Greek μ of the sign µ."""
        if not tokenizer.normalizer:
            return set()
        return set(
            self.foreign.findall(tokenizer.normalizer.normalize_str(" ".join(self._own.findall(_decomposable()))))
        )
