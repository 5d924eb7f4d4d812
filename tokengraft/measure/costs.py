"""What a graft does to text other than its target's."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import asdict, dataclass

from tokengraft.learn.learnt import Metadata
from tokengraft.measure.models import Cost
from tokengraft.vocab.samples import sample_lines
from tokengraft.vocab.scripts import JAPANESE, SHARED, matcher, script_shares, scripts_in
from tokengraft.vocab.vocabulary import Vocabulary

KEEP, TEST, SAMPLE, EVICTED = "keep text", "test text", "model-written sample", "evicted pieces"
_ROLES = ("replaced", "target", "kept")
Encoded = Sequence[list[int]]


@dataclass
class _Totals:
    lines: int = 0
    lines_changed: int = 0
    before: int = 0
    after: int = 0


def writing_of(line: str) -> str:
    """A line's main script, or Japanese, which mixes three."""
    shares = script_shares(Counter(line))
    main = next(iter(shares), SHARED)
    return "Japanese" if main in JAPANESE and shares.keys() & JAPANESE - {"Han"} else main


def scripts_of(writing: str) -> frozenset[str]:
    return JAPANESE if writing == "Japanese" else frozenset({writing})


class Costs:
    """Tokens before and after, for each language in each source of text."""

    def __init__(self, base: Vocabulary, adapted: Vocabulary, metadata: Metadata) -> None:
        self._base, self._adapted, self._metadata = base, adapted, metadata
        self._totals: dict[tuple[str, str, str], _Totals] = defaultdict(_Totals)
        self._has_target = matcher(own=metadata.targets).search

    def _count(self, key: tuple[str, str, str], old: list[int], new: list[int]) -> None:
        totals = self._totals[key]
        totals.lines += 1
        totals.lines_changed += old != new
        totals.before += len(old)
        totals.after += len(new)

    def _add(self, source: str, lines: Sequence[str], language: str | None = None, writing: str | None = None) -> None:
        for line, old, new in zip(lines, self._base.encode(lines), self._adapted.encode(lines), strict=True):
            written = writing or writing_of(line)
            self._count((source, language or written, written), old, new)

    def add_keep(self, lines: Sequence[str]) -> None:
        self._add(KEEP, lines)

    def add_test(self, lines: Sequence[str], before: Encoded, after: Encoded) -> None:
        """Only the lines with no letter of a target script count here."""
        for line, old, new in zip(lines, before, after, strict=True):
            if not self._has_target(line) and (writing := writing_of(line)) != SHARED:
                self._count((TEST, writing, writing), old, new)

    def add_samples(self, evicted: Iterable[int]) -> None:
        """The built-in samples and, for a replaced script that has none, the text of the pieces that it lost."""
        sampled: set[str] = set()
        for language, lines in sample_lines().items():
            writing = writing_of("".join(lines))
            self._add(SAMPLE, lines, language, writing)
            sampled |= scripts_of(writing)
        unsampled, lost = set(self._metadata.replaced) - sampled, defaultdict(list)
        for text in (self._base.texts[i].strip(" \ufffd") for i in evicted if unsampled):
            for script in scripts_in(text) & unsampled:
                lost[script].append(text)
        for script, texts in sorted(lost.items()):
            self._add(EVICTED, texts, script, script)

    def _role(self, scripts: Collection[str]) -> str:
        named = zip(_ROLES, (self._metadata.replaced, self._metadata.targets), strict=False)
        return next((role for role, among in named if any(script in among for script in scripts)), "kept")

    def rows(self) -> list[Cost]:
        """Replaced scripts first, the hardest hit on top, and real text before the stand-ins."""
        rows = [
            Cost(language=language, script=writing, role=self._role(scripts_of(writing)), text=source, **asdict(totals))
            for (source, language, writing), totals in self._totals.items()
            if totals.before
        ]
        return sorted(
            rows,
            key=lambda row: (
                _ROLES.index(row.role),
                (KEEP, TEST, SAMPLE, EVICTED).index(row.text),
                -row.after / row.before,
            ),
        )
