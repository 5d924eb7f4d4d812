"""A test text before and after: whole, by source and by script. Each line is encoded once."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence

from tokengraft.adapt.costs import Encoded, scripts_of, writing_of
from tokengraft.metrics.excerpts import fair_part
from tokengraft.metrics.models import Part
from tokengraft.metrics.tokens import Tally, compare
from tokengraft.vocab.encoders import Encoder
from tokengraft.vocab.scripts import JAPANESE

_NEARLY_ALL = 0.95  # of a source's characters. A few lines of foreign names do not make it a mixed text
_LEAST_SHARE = 0.05
_CLEAR_GAIN = 0.02


def _gains(part: Part) -> bool:
    judged = compare(part.after, part.before)
    return not judged.worse and (judged.by_unknown or part.after.tokens < part.before.tokens * (1 - _CLEAR_GAIN))


class Parts:
    """A line counts for its main script, if that is a target, and otherwise for the name ""."""

    def __init__(self, base: Encoder, adapted: Encoder, targets: Collection[str]) -> None:
        self._pair = lambda: (Tally(base), Tally(adapted))
        self._tallies: dict[tuple[int, str], tuple[Tally, Tally]] = defaultdict(self._pair)
        self._excerpts: dict[tuple[int, str], list[str]] = defaultdict(list)
        self._targets = set(targets)

    def _script_of(self, line: str) -> str:
        writing = writing_of(line)
        if not scripts_of(writing) & self._targets:
            return ""
        return "Japanese" if writing in JAPANESE and len(JAPANESE & self._targets) > 1 else writing

    def add(self, source: int, lines: Sequence[str]) -> Iterator[tuple[list[str], Encoded, Encoded]]:
        """Count these lines, and yield them in groups, with their ids before and after."""
        groups = defaultdict(list)
        for line in lines:
            groups[source, self._script_of(line)].append(line)
        for key, group in groups.items():
            old, new = self._tallies[key]
            if key[1]:
                self._excerpts[key] = fair_part(self._excerpts[key] + group)
            yield group, old.add(group), new.add(group)

    def _part(self, keys: Iterable[tuple[int, str]], **names: str) -> Part:
        pairs = [self._tallies[key] for key in keys]
        before, after = (total.absorb(pair[n] for pair in pairs).metrics() for n, total in enumerate(self._pair()))
        return Part(before=before, after=after, **names)

    def _source(self, number: int) -> Part:
        """Named by its number, from 1."""
        return self._part((key for key in self._tallies if key[0] == number), name=str(number + 1))

    def whole(self) -> Part | None:
        return self._part(self._tallies) if self._tallies else None

    def sources(self) -> list[Part]:
        numbers = sorted({source for source, _ in self._tallies})
        return [self._source(number) for number in numbers] if len(numbers) > 1 else []

    def scripts(self) -> list[Part]:
        names = sorted({script for _, script in self._tallies if script})
        parts = [self._part((key for key in self._tallies if key[1] == name), name=name) for name in names]
        return parts if len(parts) > 1 else []

    def targets(self) -> list[tuple[Part, list[str]]]:
        """Each source's text in a target script, with an excerpt. Those that gain come first.

        Where no source has any, each stands as it is, with no excerpt.
        """
        found = []
        for number, script in sorted(key for key in self._tallies if key[1]):
            source, own = self._source(number), self._part([(number, script)], name=str(number + 1), script=script)
            share = own.before.characters / source.before.characters
            if share >= _LEAST_SHARE:
                found.append((source if share >= _NEARLY_ALL else own, self._excerpts[number, script]))
        if not found:
            found = [(self._source(number), []) for number in sorted({source for source, _ in self._tallies})]
        return sorted(found, key=lambda pair: not _gains(pair[0]))
