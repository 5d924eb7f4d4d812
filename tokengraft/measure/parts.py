"""A test text before and after: whole, by source and by script. Each line is encoded once."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence

from tokengraft.measure.costs import Encoded, scripts_of, writing_of
from tokengraft.measure.metrics import Tally
from tokengraft.measure.models import Part
from tokengraft.vocab.encoders import Encoder
from tokengraft.vocab.scripts import JAPANESE


class Parts:
    def __init__(self, base: Encoder, adapted: Encoder, targets: Collection[str]) -> None:
        self._pair = lambda: (Tally(base), Tally(adapted))
        self._tallies: dict[tuple[int, str], tuple[Tally, Tally]] = defaultdict(self._pair)
        self._targets = set(targets) if len(targets) > 1 and not JAPANESE.issuperset(targets) else set()

    def add(self, source: int, lines: Sequence[str]) -> Iterator[tuple[list[str], Encoded, Encoded]]:
        """Count these lines, and yield them in groups, with their ids before and after."""
        groups = defaultdict(list)
        for line in lines:
            groups[writing_of(line) if self._targets else ""].append(line)
        for writing, group in groups.items():
            old, new = self._tallies[source, writing]
            yield group, old.add(group), new.add(group)

    def _part(self, chosen: Callable[[int, str], bool], name: str = "") -> Part:
        pairs = [pair for key, pair in self._tallies.items() if chosen(*key)]
        before, after = (total.absorb(pair[n] for pair in pairs).metrics() for n, total in enumerate(self._pair()))
        return Part(name=name, before=before, after=after)

    def whole(self) -> Part:
        return self._part(lambda *_: True)

    def sources(self) -> list[Part]:
        """Named by their number, from 1."""
        numbers = sorted({source for source, _ in self._tallies})
        return [self._source(number) for number in numbers] if len(numbers) > 1 else []

    def scripts(self) -> list[Part]:
        """A line counts for its main script."""
        writings = sorted({writing for _, writing in self._tallies if scripts_of(writing) & self._targets})
        return [self._script(writing) for writing in writings] if len(writings) > 1 else []

    def _source(self, number: int) -> Part:
        return self._part(lambda source, _: source == number, str(number + 1))

    def _script(self, name: str) -> Part:
        return self._part(lambda _, writing: writing == name, name)
