"""What a piece may hold under SentencePiece's trainer: one word's characters of one script."""

import re
from collections.abc import Callable, Sequence

import numpy as np
import regex

from tokengraft.vocab.scripts import JAPANESE, matcher
from tokengraft.vocab.vocabulary import Habits, Shape, count_parts

PHRASE_LENGTH = 32
_LONGEST_RUN = 1024


def _word_classes(targets: Sequence[str]) -> list[str]:
    """One class for each set of characters that may share a piece. Han and kana are one, as in SentencePiece."""
    groups = [[script] for script in targets if script not in JAPANESE]
    if japanese := sorted(JAPANESE.intersection(targets)):
        groups.append(japanese)
    classes = []
    for group in groups:
        own = "".join(rf"\p{{sc={script}}}" for script in group)  # its own punctuation too, such as Tibetan's ་
        extended = "".join(rf"\p{{scx={script}}}" for script in group)
        # Inherited holds the combining marks, ZWNJ and ZWJ. The letters of no script are such as Uzbek's ʻ.
        shared = rf"[[{extended}]&&[\p{{L}}\p{{M}}]]\p{{sc=Inherited}}[\p{{Lm}}&&\p{{scx=Common}}]"
        classes.append(rf"[[{own}{shared}]--\p{{Nd}}]")
    return classes


class ScriptShape(Shape):
    def __init__(self, habits: Habits, targets: Sequence[str], phrases: bool) -> None:
        target, letters = matcher(extended=targets).pattern, _word_classes(targets)
        self._longest = max(habits.max_length or 0, PHRASE_LENGTH if phrases else 0)
        self._classes = [*letters, rf"[{target}--[{''.join(letters)}\p{{Nd}}\p{{Z}}\p{{Cf}}]]"]
        if not habits.split_scripts:
            self._classes = [rf"[[{''.join(self._classes)}\p{{L}}\p{{M}}\p{{P}}\p{{S}}]--▁]"]
        if phrases:
            self._classes = [rf"[{''.join(self._classes)}\p{{P}}▁]"]
        self._digit, self._split_digits = rf"[{target}&&\p{{Nd}}]", habits.split_digits
        self._whole = regex.compile(self._pattern(str), regex.V1)

    def _pattern(self, written: Callable[[str], str]) -> str:
        # Where digits are split, not even a space joins one.
        digits = written(self._digit) if self._split_digits else f"▁?{written(self._digit)}+"
        return "|".join([*(f"▁?{written(chars)}{{1,{_LONGEST_RUN}}}" for chars in self._classes), digits])

    def violation(self, piece: str) -> str | None:
        if len(piece) > self._longest:
            return f"it is longer than {self._longest} characters"
        if piece.endswith("▁") or "▁▁" in piece or not self._whole.fullmatch(piece):
            return "it joins digits, scripts, punctuation or words that the base keeps apart (see --phrases)"
        return None

    def runs(self, texts: Sequence[str], counts: Sequence[int]) -> dict[str, int]:
        """The classes are spelled out for the characters at hand, because plain `re` is several times quicker."""
        texts = [text.replace(" ", "▁") for text in texts]
        codes = np.frombuffer("".join(texts).encode("utf-32-le"), np.uint32)
        present = "".join(map(chr, np.flatnonzero(np.bincount(codes)).tolist()))

        def listed(chars: str) -> str:
            found = "".join(regex.findall(chars, present, flags=regex.V1))
            return f"[{re.escape(found)}]" if found else "(?!)"

        return count_parts(texts, counts, re.compile(self._pattern(listed)).findall)
