"""What a new piece may be. These rules are why other text keeps its ids, and the base its habits."""

from collections.abc import Iterable, Sequence

from tokengraft.vocab.scripts import matcher
from tokengraft.vocab.vocabulary import Vocabulary


class Rules:
    def __init__(self, base: Vocabulary, targets: Sequence[str], keep: Sequence[str] = (), phrases: bool = False):
        self.base, self.keep = base, keep
        self.target = matcher(extended=targets)
        self.is_targeted = base.confined_to(self.target)
        self.shape = base.shape(targets, phrases)
        self.banned = base.would_change(keep) if keep else set()
        self.whole_characters = True  # off where the target's characters cannot all be pieces

    def objection(self, piece: str) -> str | None:
        """Why this cannot be a new piece, or None if it can."""
        if piece in self.base.ids or piece in self.base.added:
            return "the base already has it"
        if piece in self.banned:
            return "it would change the keep text"
        if not self.is_targeted(piece):
            return "it has no character of a target script (see --target-languages)"
        return self.shape.objection(piece)

    def allows(self, piece: str) -> bool:
        return self.objection(piece) is None

    def allows_merge(self, left: str, right: str) -> bool:
        whole = not self.whole_characters or self.shape.keeps_characters_whole(left, right)
        return whole and self.allows(left + right)

    def in_keep_text(self, vocabulary: Vocabulary, new: Iterable[str]) -> set[str]:
        """Those of the new pieces that show up in the keep text."""
        seen = {i for ids in vocabulary.encode(self.keep) for i in ids} if self.keep else set()
        return {vocabulary.pieces[i] for i in seen}.intersection(new)
