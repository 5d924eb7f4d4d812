"""What trimming costs on text that had no part in the choice, at this size and at others."""

from collections.abc import Sequence

from tokengraft.errors import TokengraftError
from tokengraft.progress import working
from tokengraft.report.trim_models import SizePoint
from tokengraft.trim.choosing import Chooser
from tokengraft.trim.folder import trimmed_document
from tokengraft.trim.original import Original
from tokengraft.vocab.encoders import TokenizersEncoder
from tokengraft.vocab.tokenizer_json import backend, unknown_id

_OTHER_SIZES = 4


class Yardstick:
    """A text, and how the base splits it."""

    def __init__(self, original: Original, lines: Sequence[str]) -> None:
        self._original, self.lines = original, list(lines)
        self._encoded = original.tokens.encode(self.lines)
        self.words = sum(len(line.split()) for line in lines)
        if not self.words or not any(self._encoded):
            raise TokengraftError("The test text gives no tokens, so there is nothing to measure. Give other text.")

    def _point(self, size: int, encoded: list[list[int]]) -> SizePoint:
        tokens, unknown = sum(map(len, encoded)), unknown_id(self._original.document)
        return SizePoint(
            size=size,
            tokens=tokens,
            fertility=tokens / self.words,
            same_lines=sum(old == new for old, new in zip(self._encoded, encoded, strict=True)),
            unknown_tokens=sum(ids.count(unknown) for ids in encoded) if unknown is not None else 0,
        )

    def untrimmed(self) -> SizePoint:
        return self._point(self._original.tokens.size, self._encoded)

    def measure(self, kept: Sequence[int]) -> SizePoint:
        document = trimmed_document(self._original, kept)
        encoded = TokenizersEncoder(backend(document), document).encode(self.lines)
        return self._point(len(kept), [[kept[i] for i in ids] for ids in encoded])

    def curve(self, chooser: Chooser, chosen: int, least: int) -> list[SizePoint]:
        """The least size, and a few round ones that double from there. None is close to the chosen size."""
        most = self._original.tokens.size
        round_sizes = [size for n in range(12) if 1.2 * least < (size := 250 << n) < most / 1.2][:_OTHER_SIZES]
        sizes = [size for size in (least, *round_sizes) if abs(size - chosen) > chosen / 10]
        points = []
        with working("Trying other sizes", len(sizes)) as advance:
            for size in sizes:
                points.append(self.measure(chooser.kept(max(size, len(chooser.least)))))
                advance(1)
        return points
