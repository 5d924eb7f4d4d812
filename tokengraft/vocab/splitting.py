"""Counting the parts of counted words."""

from collections.abc import Callable, Sequence

from tokengraft.progress import working

_BATCH = 20_000


def count_parts(texts: Sequence[str], counts: Sequence[int], split: Callable[[str], list[str]]) -> dict[str, int]:
    parts: dict[str, int] = {}
    with working("Splitting words", len(texts)) as advance:
        for start in range(0, len(texts), _BATCH):
            batch = texts[start : start + _BATCH]
            for found, count in zip(map(split, batch), counts[start : start + _BATCH], strict=True):
                for part in found:
                    parts[part] = parts.get(part, 0) + count
            advance(len(batch))
    return parts
