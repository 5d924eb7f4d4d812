"""Which pieces a keep text uses, and how often."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field
from itertools import chain, pairwise

from tokengraft.corpus.count.excerpt import passages
from tokengraft.measure.metrics import batches
from tokengraft.trim.original import Original
from tokengraft.vocab.tokenizer_json import unknown_id

_SEAM = 200  # the most characters to take from each side of a line break


@dataclass
class Usage:
    counts: dict[int, int] = field(default_factory=dict)
    held_out: dict[int, int] = field(default_factory=dict)  # the held-out lines' part of the counts
    also_needed: list[int] = field(default_factory=list)
    witnesses: list[str] = field(default_factory=list)  # the first line to use each piece, for checking the result

    def without_held_out(self) -> "Usage":
        return Usage(dict(Counter(self.counts) - Counter(self.held_out)))


def _seams(lines: list[str]) -> Iterator[str]:
    """The words around each line break, which split otherwise when lines are encoded as one document."""
    for line, following in pairwise(lines):
        end, start = line[-_SEAM:], following[:_SEAM]
        indent = len(start) - len(start.lstrip())
        end, start = end[max(0, end.rstrip().rfind(" ")) :], start[:indent] + start[indent:].partition(" ")[0]
        yield from (f"{end}\n", f"{end}\n{start}", f"{end}\n\n{start}")


def _dead_ends(original: Original, line: str) -> Iterator[int]:
    """The pieces that WordPiece matches in a word before it gives up. Without them, it might take another path."""
    tokenizer = original.tokens.tokenizer
    line = tokenizer.normalizer.normalize_str(line) if tokenizer.normalizer else line
    words = [word for word, _ in tokenizer.pre_tokenizer.pre_tokenize_str(line)] if tokenizer.pre_tokenizer else [line]
    for word in words:
        prefix = ""
        while 0 < len(word) <= tokenizer.model.max_input_chars_per_word:
            if not (end := next((n for n in range(len(word), 0, -1) if prefix + word[:n] in original.ids), 0)):
                break
            yield original.ids[prefix + word[:end]]
            prefix, word = original.prefix, word[end:]


def count_usage(original: Original, lines: Iterable[str], held_out: Collection[str] = ()) -> Usage:
    counts, held_counts, held = Counter[int](), Counter[int](), set(map(str.encode, held_out))
    seen: set[int] = set()
    witnesses: dict[str, None] = {}
    dead_end = unknown_id(original.document) if original.algorithm == "WordPiece" else None
    last: list[str] = []
    for batch in batches(lines):
        texts = batch + list(dict.fromkeys(_seams(last + batch)))
        aside = [part.decode() for line in batch for part in passages(line.encode()) if part in held]
        for encode in original.runtimes:
            encoded = encode(texts)
            counts.update(chain.from_iterable(encoded[: len(batch)]))
            held_counts.update(chain.from_iterable(encode(aside)))
            for text, ids in zip(texts, encoded, strict=True):
                used = [*ids, *_dead_ends(original, text)] if dead_end is not None and dead_end in ids else ids
                if not seen.issuperset(used):
                    seen.update(used)
                    witnesses[text] = None
        last = batch[-1:]
    return Usage(
        dict(sorted(counts.items())), dict(sorted(held_counts.items())), sorted(seen - counts.keys()), list(witnesses)
    )
