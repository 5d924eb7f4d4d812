"""BPE in plain Python. The libraries encode faster, but do not tell which merges made a piece."""

from collections.abc import Callable, Iterable, Iterator

Priority = Callable[[str, str], float | None]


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
        parts = list(piece)
        while len(parts) > 1:
            best, at = float("-inf"), -1
            for i in range(len(parts) - 1):
                score = self._priority(parts[i], parts[i + 1])
                if score is None:
                    score = self.added.get(parts[i] + parts[i + 1])
                if score is not None and score > best:
                    best, at = score, i
            if at < 0:
                break
            if tree is not None:
                tree[parts[at] + parts[at + 1]] = (parts[at], parts[at + 1])
            parts[at : at + 2] = [parts[at] + parts[at + 1]]
        return parts

    def trees(self, pieces: Iterable[str]) -> dict[str, tuple[str, ...]]:
        """The halves of these pieces and of all below them. A piece that is never formed is left out.

        A piece is formed the same way wherever it appears, since no merge crossed its edges.
        """
        tree: dict[str, tuple[str, ...]] = {}
        for piece in pieces:
            if piece not in tree:
                tree.update(dict.fromkeys(piece, ()))
                self.split(piece, tree)
        return tree


def with_ingredients(pieces: Iterable[str], ingredients: dict[str, tuple[str, ...]]) -> Iterator[str]:
    """Each piece once, after all that it is built from. Any prefix of the result therefore stands by itself."""
    seen: set[str] = set()

    def walk(piece: str) -> Iterator[str]:
        if piece not in seen:
            seen.add(piece)
            for part in ingredients.get(piece, ()):
                yield from walk(part)
            yield piece

    for piece in pieces:
        yield from walk(piece)


def splits(piece: str, exists: Callable[[str], bool]) -> Iterator[tuple[str, str]]:
    """Every way to make a piece from two, longest left half first, which is what SentencePiece meets first."""
    return ((piece[:i], piece[i:]) for i in range(len(piece) - 1, 0, -1) if exists(piece[:i]) and exists(piece[i:]))
