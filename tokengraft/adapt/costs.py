"""What a graft does to text other than its target's."""

import math
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass

import regex

from tokengraft.adapt.learn.trained import Metadata
from tokengraft.metrics.models import _Z, EVICTED, KEEP, SAMPLE, TEST, Cost
from tokengraft.metrics.tokens import UNREADABLE
from tokengraft.vocab.samples import prose_lines
from tokengraft.vocab.scripts import JAPANESE, SHARED, matcher, script_of, script_shares, scripts_in
from tokengraft.vocab.vocabulary import Vocabulary

_ROLES = ("replaced", "target", "kept")
_PROTECTED_LINES = 12  # of a sample that the promises protect, as there is nothing to estimate
# A share of the change, added to its margin: other text has more or fewer digits and foreign names, which pay nothing.
_ALLOWANCES = {SAMPLE: 0.05, TEST: 0.0}
_ANCHOR = "0"  # takes the dummy prefix, and joins no letter
Encoded = Sequence[list[int]]


@dataclass
class _Totals:
    lines: int = 0
    changed: int = 0
    exposed: bool = False  # whether any line is outside the promises
    before: int = 0
    after: int = 0
    before_squared: int = 0
    after_squared: int = 0
    product: int = 0
    now_read: int = 0  # the unknown tokens that are gone

    def add(self, old: list[int], new: list[int], exposed: bool, unknown: int | None) -> None:
        self.lines += 1
        self.changed += old != new
        self.exposed |= exposed or old != new
        self.before += len(old)
        self.after += len(new)
        self.before_squared += len(old) ** 2
        self.after_squared += len(new) ** 2
        self.product += len(old) * len(new)
        self.now_read += old.count(unknown) - new.count(unknown) if unknown is not None else 0

    def margin(self, allowance: float) -> float:
        """Half the 95% interval of after / before, as a ratio estimate with the lines as its draws."""
        ratio, freedom = self.after / self.before, max(1, self.lines - 1)
        residuals = self.after_squared - 2 * ratio * self.product + ratio**2 * self.before_squared
        # As in Wilson's interval, four imagined lines are a token off, so that seeing no change does not prove none.
        student = _Z + 2.5 / freedom
        sampling = student * math.sqrt(residuals * self.lines / freedom + 4) / self.before
        return math.hypot(sampling, allowance * (ratio - 1))


def writing_of(line: str) -> str:
    """A line's main script, or Japanese, which mixes three."""
    shares = script_shares(Counter(line))
    main = next(iter(shares), SHARED)
    return "Japanese" if main in JAPANESE and shares.keys() & JAPANESE - {"Han"} else main


def scripts_of(writing: str) -> frozenset[str]:
    return JAPANESE if writing == "Japanese" else frozenset({writing})


def _letters(script: str) -> list[str]:
    return regex.findall(rf"(?=\p{{L}})\p{{sc={script}}}", "".join(map(chr, range(0x20000))))


class Costs:
    """Tokens before and after, for each language in each source of text."""

    def __init__(self, base: Vocabulary, adapted: Vocabulary, metadata: Metadata, added: Iterable[str] = ()) -> None:
        """`added` are the tokens that the run added, which the promises except."""
        self._base, self._adapted, self._metadata = base, adapted, metadata
        self._totals: dict[tuple[str, str, str], _Totals] = defaultdict(_Totals)
        self._has_target = matcher(own=metadata.targets).search
        self._has_replaced = matcher(own=metadata.replaced).search
        changing = {*metadata.replaced, *scripts_in("".join(added))}
        self._is_exposed = matcher(own=changing, extended=metadata.targets).search

    def _encoded(self, lines: Sequence[str]) -> Iterable[tuple[str, list[int], list[int]]]:
        return zip(lines, self._base.encode(lines), self._adapted.encode(lines), strict=True)

    def add_keep(self, lines: Sequence[str]) -> None:
        for line, old, new in self._encoded(lines):
            writing = writing_of(line)
            self._totals[KEEP, writing, writing].add(old, new, False, self._base.unknown_id)

    def add_test(self, lines: Sequence[str], before: Encoded, after: Encoded) -> None:
        """Only the lines with no letter of a target script count here."""
        for line, old, new in zip(lines, before, after, strict=True):
            if self._has_target(line) or (writing := writing_of(line)) == SHARED:
                continue
            language = writing
            # What an English line loses on a Chinese name in it is no loss for English.
            if (foreign := self._has_replaced(line)) and self._role(scripts_of(writing)) != "replaced":
                writing = script_of(foreign[0])
                language = f"{language} mixed with {writing}"
            self._totals[TEST, language, writing].add(old, new, bool(self._is_exposed(line)), self._base.unknown_id)

    def add_samples(self, evicted: Iterable[int]) -> None:
        """The built-in samples and, for a replaced script that has none, the text of the pieces that it lost."""
        unsampled = set(self._metadata.replaced)
        for language, lines in prose_lines().items():
            writing, exposed = writing_of(lines[0]), bool(self._is_exposed("".join(lines)))
            for _, old, new in self._encoded(lines if exposed else lines[:_PROTECTED_LINES]):
                self._totals[SAMPLE, language, writing].add(old, new, exposed, self._base.unknown_id)
            unsampled -= scripts_of(writing)
        if not unsampled:
            return
        lost = defaultdict(list)
        for i in evicted:
            for script in self._base.scripts_of(i) & unsampled:
                lost[script].append(self._base.texts[i])
        for script, texts in sorted(lost.items()):
            self._add_evicted(script, texts)

    def _add_evicted(self, script: str, texts: list[str]) -> None:
        """Each as it stands inside a line. For a piece that is a part of a character, the script's letters stand in."""
        whole = [text for text in texts if "\ufffd" not in text]
        texts = whole if len(whole) == len(texts) else list(dict.fromkeys(whole + _letters(script)))
        skipped = len(self._base.encode([_ANCHOR])[0])
        for _, old, new in self._encoded([_ANCHOR + text for text in texts]):
            if old != new:
                self._totals[EVICTED, script, script].add(old[skipped:], new[skipped:], True, self._base.unknown_id)

    def _role(self, scripts: Collection[str]) -> str:
        named = zip(_ROLES, (self._metadata.replaced, self._metadata.targets), strict=False)
        return next((role for role, among in named if any(script in among for script in scripts)), "kept")

    def rows(self) -> list[Cost]:
        """Replaced scripts first, real text before the stand-ins, and the hardest hit on top. Guarantees come last."""
        rows = [
            Cost(
                language=language,
                script=writing,
                role=self._role(scripts_of(writing)),
                text=source,
                lines=totals.lines,
                lines_changed=totals.changed,
                before=totals.before,
                after=totals.after,
                guaranteed=not totals.exposed,
                was_unreadable=totals.now_read >= UNREADABLE * totals.before,
                margin=totals.margin(_ALLOWANCES[source]) if totals.exposed and source in _ALLOWANCES else None,
            )
            for (source, language, writing), totals in self._totals.items()
            if totals.before
        ]
        return sorted(
            rows,
            key=lambda row: (
                row.guaranteed,
                _ROLES.index(row.role),
                (KEEP, TEST, SAMPLE, EVICTED).index(row.text),
                -row.after / row.before,
            ),
        )
