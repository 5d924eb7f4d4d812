"""What a new piece may be. These rules are why other text keeps its ids, and the base its habits."""

from collections.abc import Iterable, Sequence

from tokengraft.vocab.scripts import matcher
from tokengraft.vocab.vocabulary import Scored, Vocabulary


class PieceConstraints:
    def __init__(self, base: Vocabulary, targets: Sequence[str], keep: Sequence[str] = (), phrases: bool = False):
        self.base, self.keep = base, keep
        self.target = matcher(extended=targets)
        self.is_targeted = base.confined_to(self.target)
        self.shape = base.shape(targets, phrases)
        self.banned = base.would_change(keep) if keep else set()
        self.whole_characters = True  # off where the target's characters cannot all be pieces

    def violation(self, piece: str) -> str | None:
        """Why this cannot be a new piece, or None if it can."""
        if piece in self.base.ids or piece in self.base.added:
            return "the base already has it"
        if piece in self.banned:
            return "it would change the keep text"
        if not self.is_targeted(piece):
            return "it has no character of a target script (see --target-languages)"
        return self.shape.violation(piece)

    def allows(self, piece: str) -> bool:
        return self.violation(piece) is None

    def allows_merge(self, left: str, right: str) -> bool:
        whole = not self.whole_characters or self.shape.keeps_characters_whole(left, right)
        return whole and self.allows(left + right)

    def in_keep_text(self, vocabulary: Vocabulary, new: Iterable[str]) -> set[str]:
        """Those of the new pieces that show up in the keep text."""
        seen = ids_in(vocabulary, self.keep) if self.keep else set()
        return {vocabulary.pieces[i] for i in seen}.intersection(new)


def ids_in(base: Vocabulary, lines: Sequence[str]) -> set[int]:
    return {i for ids in base.encode(lines) for i in ids}


def without_keep_changes(base: Vocabulary, pieces: list[Scored], constraints: PieceConstraints) -> list[Scored]:
    """The pieces with their final scores, less any that change the keep text and those built from them."""
    while True:
        pieces = base.rescored(pieces)
        new = [piece for piece, _ in pieces]
        if not constraints.keep or not (refused := constraints.in_keep_text(extended := base.extended(pieces), new)):
            return pieces
        merge_tree = extended.merge_tree(new)
        for piece in sorted(new, key=len):
            if refused.intersection(merge_tree.get(piece, ())):
                refused.add(piece)
        pieces = [scored for scored in pieces if scored.piece not in refused]
