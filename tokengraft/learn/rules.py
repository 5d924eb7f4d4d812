"""What a new piece may be. These rules are why other text keeps its ids, and the base its habits."""

from collections.abc import Iterable, Sequence

import regex

from tokengraft.vocab.scripts import JAPANESE, matcher
from tokengraft.vocab.vocabulary import Vocabulary

PHRASE_LENGTH = 32


def _word_classes(targets: Sequence[str]) -> list[str]:
    """One class for each set of characters that may share a piece. Han and kana are one, as in SentencePiece."""
    groups = [[script] for script in targets if script not in JAPANESE]
    groups += [japanese] if (japanese := sorted(JAPANESE.intersection(targets))) else []
    classes = []
    for group in groups:
        own = "".join(rf"\p{{sc={script}}}" for script in group)
        extended = "".join(rf"\p{{scx={script}}}" for script in group)
        # Inherited holds the combining marks, ZWNJ and ZWJ.
        classes.append(rf"[[{own}[[{extended}]&&[\p{{L}}\p{{M}}]]\p{{sc=Inherited}}]--\p{{Nd}}]")
    return classes


class Rules:
    def __init__(self, base: Vocabulary, targets: Sequence[str], keep: Sequence[str] = (), phrases: bool = False):
        self.base, self.keep, self.phrases = base, keep, phrases
        self.target = matcher(extended=targets)
        self.is_targeted = base.confined_to(self.target)
        self.max_length = max(PHRASE_LENGTH, base.habits.max_length) if phrases else base.habits.max_length
        letters = _word_classes(targets)
        self.digits = rf"[{self.target.pattern}&&\p{{Nd}}]"
        self.classes = [*letters, rf"[{self.target.pattern}--[{''.join(letters)}\p{{Nd}}\p{{Z}}\p{{Cf}}]]"]
        if phrases:
            self.classes = [rf"[{''.join(self.classes)}\p{{P}} ]"]
        # Where digits are split, not even a space joins one.
        shapes = [f" ?{chars}+" for chars in self.classes]
        shapes.append(self.digits if base.habits.split_digits else f" ?{self.digits}+")
        self._shape = regex.compile("|".join(shapes), regex.V1)
        self.banned = base.would_change(keep)

    def objection(self, piece: str) -> str | None:
        """Why this cannot be a new piece, or None if it can."""
        if piece in self.base.ids or piece in self.base.added:
            return "the base already has it"
        if piece in self.banned:
            return "it would change the keep text"
        if not self.is_targeted(piece):
            return "it has no character of a target script (see --target-languages)"
        text = self.base.text(piece).replace("\ufffd", "")  # a byte-level piece may hold parts of characters
        if len(text) > self.max_length:
            return f"it is longer than {self.max_length} characters"
        if text.strip() and (piece.endswith(self.base.space) or "  " in text or not self._shape.fullmatch(text)):
            return "it joins digits, scripts, punctuation or words that the base keeps apart (see --phrases)"
        return None

    def allows(self, piece: str) -> bool:
        return self.objection(piece) is None

    def in_keep_text(self, vocabulary: Vocabulary, new: Iterable[str]) -> set[str]:
        """Those of the new pieces that show up in the keep text."""
        seen = {i for ids in vocabulary.encode(self.keep) for i in ids} if self.keep else set()
        return {vocabulary.pieces[i] for i in seen}.intersection(new)
