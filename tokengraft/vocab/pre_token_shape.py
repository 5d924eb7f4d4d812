"""What a piece may hold under a byte-level pre-tokenizer: any part of a pre-token."""

from collections.abc import Callable, Sequence
from itertools import accumulate, product

import regex

from tokengraft.vocab.partial import ends_inside, starts_inside
from tokengraft.vocab.scripts import characters_in
from tokengraft.vocab.splitting import count_parts
from tokengraft.vocab.tokenizer_json import piece_bytes, spell_bytes
from tokengraft.vocab.vocabulary import Shape


class PreTokenShape(Shape):
    def __init__(
        self, pre_tokens: Callable[[str], list[str]], pattern: regex.Pattern[str] | None, targets: Sequence[str]
    ) -> None:
        """`pattern` finds the same parts as `pre_tokens`, several times quicker."""
        self._pre_tokens, self._pattern = pre_tokens, pattern
        # A part of a pre-token may not be one by itself, so it is also tried between letters and after a sign.
        letters = [characters_in(rf"[\p{{sc={script}}}&&\p{{L}}]")[:1] for script in targets]
        self._contexts = list(product(["", *letters, "!"], ["", "a"]))

    def objection(self, piece: str) -> str | None:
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
