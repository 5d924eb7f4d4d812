"""Which ids to keep, for a keep text, whole scripts and a size."""

from collections import Counter
from collections.abc import Sequence
from functools import cached_property
from string import ascii_letters

from tokengraft.errors import TokengraftError
from tokengraft.trim.original import Original
from tokengraft.trim.ranking import by_likelihood
from tokengraft.trim.scripts import KeptScripts
from tokengraft.trim.usage import Usage
from tokengraft.vocab.scripts import script_shares

_MAIN_SHARE = 0.01  # of the letters. A few quoted Chinese words should not keep 7,000 characters


def _main_scripts(original: Original, usage: Usage) -> list[str]:
    characters = Counter[str]()
    for i, count in usage.counts.items():
        for char in original.texts.get(i, ""):
            characters[char] += count
    return [script for script, share in script_shares(characters).items() if share >= _MAIN_SHARE]


class Chooser:
    def __init__(self, original: Original, named: Sequence[str], usage: Usage) -> None:
        self._original, self._named, self._usage = original, named, usage
        self._used = _main_scripts(original, usage)
        self.scripts = sorted({*named, *self._used})
        scripts = KeptScripts(self.scripts)
        self._native = original.within(scripts)
        alphabet = original.alphabet(scripts, self._native | original.borrowing(scripts))
        # Addresses, units and names bring ASCII into text of every script.
        prefixes = {"", original.prefix}
        ascii_ids = (original.ids.get(prefix + char) for prefix in prefixes for char in ascii_letters)
        wanted = [*original.fixed, *alphabet, *usage.counts, *usage.also_needed]
        self.least = original.with_parts([*wanted, *(i for i in ascii_ids if i is not None)])

    @cached_property
    def whole(self) -> set[int]:
        """The least, and every piece of the named scripts."""
        if not self._named:
            return self.least
        scripts = KeptScripts(self._named)
        kept = self.least | self._original.within(scripts)  # the parts of such a piece are such pieces too
        return kept | self._original.with_parts(self._original.borrowing(scripts), kept)

    @cached_property
    def _order(self) -> list[int]:
        original = self._original
        used = original.within(KeptScripts(self._used)) if self._used != self.scripts else self._native
        likeliest = by_likelihood(original.by_frequency, original.texts, self._usage.counts, used)
        if not self._named:
            return likeliest
        # The keep text says nothing of a named script that it lacks, so that one gets room in proportion to its size.
        lacking = self._native - used
        groups = [i for i in likeliest if i in used], [i for i in original.by_frequency if i in lacking]
        places = {i: n / len(group) for group in groups for n, i in enumerate(group)}
        return sorted(likeliest, key=lambda i: places.get(i, 1))

    def keeps_whole(self, size: int | None) -> bool:
        return size is None or size >= len(self.whole)

    def kept(self, size: int | None) -> list[int]:
        """The old ids in order, so that a new id is a place in the list."""
        if size is not None and size < len(self.least):
            needs = "keep text, the" if self._usage.counts else "kept scripts'"
            raise TokengraftError(
                f"--vocab-size {size} is too small: the {needs} single characters and the ids that the model relies "
                f"on need {len(self.least):,} ids. Give --vocab-size {len(self.least)} or more."
            )
        kept = set(self.whole if self.keeps_whole(size) else self.least)
        for i in self._order if size and size > len(kept) else ():
            new = self._original.with_parts([i], kept)
            if len(kept) + len(new) <= (size or 0):
                kept |= new
            if len(kept) == size:
                break
        return sorted(kept)
