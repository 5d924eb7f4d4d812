"""Which ids to keep, for a keep text, whole scripts and a size."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain, pairwise
from string import ascii_letters

from tokengraft.corpus.passages import passages
from tokengraft.errors import TokengraftError
from tokengraft.metrics.tokens import batches
from tokengraft.trim.base import KeptScripts, TrimBase
from tokengraft.trim.ranking import by_likelihood
from tokengraft.vocab.kinds.wordpiece import longest_match
from tokengraft.vocab.patterns import cuts
from tokengraft.vocab.scripts import script_shares
from tokengraft.vocab.tokenizer_json import unknown_id

_SEAM = 200  # the most characters to take from each side of a line break


@dataclass
class Usage:
    counts: dict[int, int] = field(default_factory=dict)
    held_out: dict[int, int] = field(default_factory=dict)  # the held-out lines' part of the counts
    also_needed: list[int] = field(default_factory=list)
    examples: list[str] = field(default_factory=list)  # the first line to use each piece, for checking the result

    def without_held_out(self) -> "Usage":
        return Usage(dict(Counter(self.counts) - Counter(self.held_out)))


def _seams(lines: list[str]) -> Iterator[str]:
    """The words around each line break, which split otherwise when lines are encoded as one document."""
    for line, following in pairwise(lines):
        end, start = line[-_SEAM:], following[:_SEAM]
        indent = len(start) - len(start.lstrip())
        end, start = end[max(0, end.rstrip().rfind(" ")) :], start[:indent] + start[indent:].partition(" ")[0]
        yield from (f"{end}\n", f"{end}\n{start}", f"{end}\n\n{start}")


def _dead_ends(original: TrimBase, line: str) -> Iterator[int]:
    """The pieces that WordPiece matches in a word before it gives up. Without them, it might take another path."""
    tokenizer = original.tokens.tokenizer
    for word in cuts(tokenizer, line):
        prefix = ""
        while 0 < len(word) <= tokenizer.model.max_input_chars_per_word:
            if not (end := longest_match(word, prefix, original.ids)):
                break
            yield original.ids[prefix + word[:end]]
            prefix, word = original.prefix, word[end:]


def count_usage(original: TrimBase, lines: Iterable[str], held_out: Collection[str] = ()) -> Usage:
    counts, held_counts, held = Counter[int](), Counter[int](), set(map(str.encode, held_out))
    seen: set[int] = set()
    examples: dict[str, None] = {}
    dead_end = unknown_id(original.document) if original.algorithm == "WordPiece" else None
    last: list[str] = []
    for batch in batches(lines):
        given = batch + list(dict.fromkeys(_seams(last + batch)))
        if (texts := original.as_read(given)) != given:
            # The tokenizer alone keeps the case, and older sentence-transformers lowercases a last sigma otherwise.
            texts += [*given, *(text.lower() for text in given if "Σ" in text)]
        aside = original.as_read([part.decode() for line in batch for part in passages(line.encode()) if part in held])
        for encode in original.runtimes:
            encoded = encode(texts)
            counts.update(chain.from_iterable(encoded[: len(batch)]))
            held_counts.update(chain.from_iterable(encode(aside)))
            for text, ids in zip(texts, encoded, strict=True):
                used = [*ids, *_dead_ends(original, text)] if dead_end is not None and dead_end in ids else ids
                if not seen.issuperset(used):
                    seen.update(used)
                    examples[text] = None
        last = batch[-1:]
    return Usage(
        dict(sorted(counts.items())), dict(sorted(held_counts.items())), sorted(seen - counts.keys()), list(examples)
    )


_MAIN_SHARE = 0.01  # of the letters. A few quoted Chinese words should not keep 7,000 characters


def _main_scripts(original: TrimBase, usage: Usage) -> list[str]:
    characters = Counter[str]()
    for i, count in usage.counts.items():
        for char in original.texts.get(i, ""):
            characters[char] += count
    return [script for script, share in script_shares(characters).items() if share >= _MAIN_SHARE]


class Chooser:
    def __init__(self, original: TrimBase, named: Sequence[str], usage: Usage) -> None:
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
        if not size or size <= len(kept):
            return sorted(kept)
        for i in self._order:
            new = self._original.with_parts([i], kept)
            if len(kept) + len(new) <= size:
                kept |= new
            if len(kept) == size:
                break
        return sorted(kept)
