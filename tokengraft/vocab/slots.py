"""Which ids of a base may be reused and in what order, and what replacing each script would free."""

import heapq
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict
from functools import lru_cache
from typing import Any

from tokengraft.errors import TokengraftError
from tokengraft.settings.languages import PLACEHOLDERS, language_name
from tokengraft.vocab.merging import with_merge_tree
from tokengraft.vocab.scripts import SHARED, count_by_script, first_script, matcher
from tokengraft.vocab.vocabulary import Vocabulary

EXAMPLES = 5


def can_evict(base: Vocabulary, i: int) -> bool:
    return base.ordinary[i] and not base.is_irreplaceable(base.pieces[i]) and base.pieces[i] not in base.added


def evictable(base: Vocabulary, replaced: Sequence[str]) -> list[int]:
    """The ids whose pieces occur only in text of a replaced script. Whatever is built from one is among them too."""
    ids = {i for i in base.confined_ids(matcher(own=replaced)) if can_evict(base, i)}
    if pinned := [base.pieces[i] for i in ids & base.pinned]:
        ids -= {base.ids.get(piece) for piece in with_merge_tree(pinned, base.merge_tree(pinned))}
    return sorted(ids.union(base.placeholders if PLACEHOLDERS in replaced else ()))


def no_slots_error(base: Vocabulary, replaced: Sequence[str], *, can_grow: bool = True) -> TokengraftError:
    cause = f"Replacing {', '.join(map(language_name, replaced)) or 'the unused scripts'} frees no slot in this base"
    if count := len(evictable(base, replaced)):
        cause += f": the keep text, the terms or the corpus need all {count:,} of those pieces"
    elif any(base.is_irreplaceable(base.pieces[i]) for i in base.confined_ids(matcher(own=replaced))):
        cause += ", which has only single characters of it, and could not read such text without them"
    offers = count_by_script(text for i, text in enumerate(base.texts) if can_evict(base, i))
    others = [f"{language_name(s)} ({n:,})" for s, n in offers.items() if s not in ("Latin", "Shared", *replaced)][:3]
    if others:
        remedy = f"Name a script that it has, such as {', '.join(others)}" + (", or use --grow" if can_grow else "")
    else:
        remedy = "Use --grow" if can_grow else "It cannot grow either, so name Latin, or give another base"
    return TokengraftError(f"{cause}. {remedy}.")


@lru_cache(2)  # training and placing both ask
def _with_parts(base: Vocabulary, replaced: tuple[str, ...]) -> tuple[list[int], dict[str, tuple[str, ...]]]:
    ids = evictable(base, replaced)
    return ids, base.merge_tree(base.pieces[i] for i in ids if base.ordinary[i])


class Slots:
    """The evictable ids, least useful first, and each only after every piece that is built from it."""

    def __init__(self, base: Vocabulary, replaced: Sequence[str], usage: Mapping[int, int]) -> None:
        self._base, (self.candidates, self._merge_tree) = base, _with_parts(base, tuple(replaced))
        pieces = [base.pieces[i] for i in self.candidates if base.ordinary[i]]
        # Placeholders and pieces that never occur go first. Then each script gives up its rarest, in proportion.
        by_script = defaultdict(list)
        for i in sorted(self.candidates, key=lambda i: (base.scores[i], -i)):
            by_script[first_script(base.texts[i])].append(i)
        worth = {
            base.pieces[i]: (usage.get(i, 0), base.ordinary[i], base.can_occur(base.pieces[i]), rank / len(ids))
            for ids in by_script.values()
            for rank, i in enumerate(ids, 1)
        }
        for piece in sorted(pieces, key=len, reverse=True):
            for part in self._merge_tree.get(piece, ()):
                if part in worth:
                    worth[part] = max(worth[part], worth[piece])
        self._order = sorted(self.candidates, key=lambda i: (worth[base.pieces[i]], -len(base.pieces[i]), -i))

    def free(self, needed: Iterable[str]) -> list[int]:
        """The ids in order of eviction, without the needed pieces and what those are built from."""
        kept = set(with_merge_tree(needed, self._merge_tree))
        return [i for i in self._order if self._base.pieces[i] not in kept]

    def with_dependents(self, ids: set[int]) -> set[int]:
        """These ids, and those of the pieces that cannot be produced without them."""
        lost = {self._base.pieces[i] for i in ids}
        for piece in sorted(self._merge_tree, key=len):
            if lost.intersection(self._merge_tree[piece]):
                lost.add(piece)
        return {self._base.ids[piece] for piece in lost}


def _examples(vocabulary: Vocabulary, ids: list[int]) -> list[str]:
    """Common pieces, long enough to be recognized."""
    best = heapq.nlargest(1000, ids, key=vocabulary.scores.__getitem__)
    texts = dict.fromkeys(vocabulary.text(vocabulary.pieces[i]).strip() for i in best)
    readable = [text for text in texts if text and text.isprintable() and "\ufffd" not in text]
    return sorted(readable, key=lambda text: -min(len(text), 3))[:EXAMPLES]


def analyze(vocabulary: Vocabulary, ids: Iterable[int] | None = None) -> dict[str, Any]:
    """The vocabulary, or those of its pieces. A piece with letters of two scripts counts for both."""
    chosen = range(len(vocabulary.pieces)) if ids is None else sorted(ids)
    ordinary = [i for i in chosen if vocabulary.ordinary[i]]
    members = defaultdict(list)
    for i in ordinary:
        for script in vocabulary.scripts_of(i) or (SHARED,):
            members[script].append(i)
    placeholders = [vocabulary.pieces[i] for i in vocabulary.placeholders] if ids is None else []
    languages = [
        {
            "name": language_name(script),
            "script": script,
            "pieces": len(members[script]),
            "slots": sum(can_evict(vocabulary, i) for i in members[script]) if script != SHARED else 0,
            "examples": _examples(vocabulary, members[script]),
        }
        for script in sorted(members, key=lambda script: (-len(members[script]), script))
    ]
    return {
        "type": vocabulary.kind,
        "habits": asdict(vocabulary.habits),
        "pieces": len(chosen),
        "special": len(chosen) - len(ordinary),
        "languages": languages,
        "placeholders": {"slots": len(placeholders), "examples": placeholders[:EXAMPLES]},
    }
