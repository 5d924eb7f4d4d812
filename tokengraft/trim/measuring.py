"""What trimming costs on text that had no part in the choice, at this size and at others."""

from collections.abc import Sequence

from tokengraft.errors import TokengraftError
from tokengraft.report.models import SizePoint, TrimCost
from tokengraft.trim.base import TrimBase
from tokengraft.trim.folder import trimmed_document
from tokengraft.vocab.encoders import TokenizersEncoder
from tokengraft.vocab.tokenizer_json import backend, unknown_id

_OTHER_SIZES = 4


class Evaluator:
    """A text, and how the base splits it."""

    def __init__(self, original: TrimBase, lines: Sequence[str]) -> None:
        self.original, self.lines = original, list(lines)
        self._encoded = original.tokens.encode(self.lines)
        self.words = sum(len(line.split()) for line in lines)
        if not self.words or not any(self._encoded):
            raise TokengraftError("The test text gives no tokens, so there is nothing to measure. Give other text.")

    def point(self, size: int, encoded: list[list[int]]) -> SizePoint:
        tokens, unknown = sum(map(len, encoded)), unknown_id(self.original.document)
        return SizePoint(
            size=size,
            tokens=tokens,
            fertility=tokens / self.words,
            same_lines=sum(old == new for old, new in zip(self._encoded, encoded, strict=True)),
            unknown_tokens=sum(ids.count(unknown) for ids in encoded) if unknown is not None else 0,
        )

    def untrimmed(self) -> SizePoint:
        return self.point(self.original.tokens.size, self._encoded)

    def measure(self, kept: Sequence[int]) -> SizePoint:
        return measure_each([self], kept)[0]


def measure_each(evaluators: Sequence[Evaluator], kept: Sequence[int]) -> list[SizePoint]:
    """Texts of one base, with only these of its ids."""
    document = trimmed_document(evaluators[0].original, kept)
    encode = TokenizersEncoder(backend(document), document).encode
    return [one.point(len(kept), [[kept[i] for i in ids] for ids in encode(one.lines)]) for one in evaluators]


def other_sizes(least: int, chosen: int, most: int) -> list[int]:
    """The least size, and a few round ones that double from there. None is close to the chosen size."""
    round_sizes = [size for n in range(12) if 1.2 * least < (size := 250 << n) < most / 1.2][:_OTHER_SIZES]
    return [size for size in (least, *round_sizes) if abs(size - chosen) > chosen / 10]


def pooled(costs: list[TrimCost]) -> TrimCost:
    """All the sources together, with each one's own figures."""
    if len(costs) == 1 and not costs[0].name:
        return costs[0]
    words = sum(cost.words for cost in costs)

    def total(*points: SizePoint) -> SizePoint:
        sums = {key: sum(getattr(one, key) for one in points) for key in ("tokens", "same_lines", "unknown_tokens")}
        return points[0].model_copy(update=sums | {"fertility": sums["tokens"] / words})

    before, after, *others = map(total, *([cost.before, cost.after, *cost.other_sizes] for cost in costs))
    lines = sum(cost.lines for cost in costs)
    return TrimCost(
        text=costs[0].text, lines=lines, words=words, before=before, after=after, other_sizes=others, sources=costs
    )
