"""BPE in plain Python. The libraries encode faster, but do not tell which merges made a piece."""

from collections.abc import Callable, Iterable, Iterator, Mapping

Priority = Callable[[str, str], float | None]
_NEVER = float("-inf")


class Merger:
    """Joins the neighbours of highest priority, leftmost first, until no pair has one."""

    def __init__(self, priority: Priority, lowest: float) -> None:
        self._priority, self._lowest = priority, lowest
        self.added: dict[str, float] = {}

    def add(self, piece: str) -> None:
        """Rank a piece below all others. Merges above it finish first, so it cannot disturb any of them."""
        self.added[piece] = self._lowest - 1 - len(self.added)

    def split(self, piece: str, tree: dict[str, tuple[str, ...]] | None = None) -> list[str]:
        """The parts that this string encodes to. `tree` gains each piece formed on the way, with its two halves."""
        parts, priority, added = list(piece), self._priority, self.added.get

        def score(left: str, right: str) -> float:
            found = priority(left, right)
            return added(left + right, _NEVER) if found is None else found

        scores = list(map(score, piece, piece[1:]))
        while scores and (best := max(scores)) > _NEVER:
            at = scores.index(best)
            left, right = parts[at], parts.pop(at + 1)
            parts[at] = joined = left + right
            if tree is not None:
                tree[joined] = left, right
            del scores[at]
            if at:
                scores[at - 1] = score(parts[at - 1], joined)
            if at < len(scores):
                scores[at] = score(joined, parts[at + 1])
        return parts

    def trees(self, pieces: Iterable[str]) -> dict[str, tuple[str, ...]]:
        """The halves of these pieces and of all below them. A piece that is never formed is left out.

        A piece is formed the same way wherever it appears, since no merge crossed its edges.
        """
        tree: dict[str, tuple[str, ...]] = {}
        for piece in sorted(pieces, key=len, reverse=True):  # the long ones form many of the short ones on the way
            if piece not in tree:
                tree.update(dict.fromkeys(piece, ()))
                self.split(piece, tree)
        return tree


def with_merge_tree(pieces: Iterable[str], merge_tree: Mapping[str, tuple[str, ...]]) -> Iterator[str]:
    """Each piece once, after all that it is built from. Any prefix of the result therefore stands by itself."""
    ordered: dict[str, None] = {}

    def add(piece: str) -> None:
        for part in merge_tree.get(piece, ()):
            if part not in ordered:
                add(part)
        ordered[piece] = None

    for piece in pieces:
        add(piece)
    return iter(ordered)


def splits(piece: str, exists: Callable[[str], bool]) -> list[tuple[str, str]]:
    """Every way to make a piece from two, longest left half first, which is what SentencePiece meets first."""
    cuts = range(len(piece) - 1, 0, -1)
    return [(left, right) for i in cuts if exists(left := piece[:i]) and exists(right := piece[i:])]
