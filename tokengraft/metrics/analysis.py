"""A vocabulary by script: what it holds, and what replacing each script would free."""

import heapq
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import asdict
from typing import Any

from tokengraft.settings.languages import language_name
from tokengraft.vocab.scripts import SHARED
from tokengraft.vocab.slots import can_evict
from tokengraft.vocab.vocabulary import Vocabulary

EXAMPLES = 5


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
