"""A vocabulary by script: what it holds, and what replacing each script would free."""

import heapq
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import asdict
from typing import Any

from tokengraft.settings.languages import language_name
from tokengraft.vocab.bytelevel import piece_bytes
from tokengraft.vocab.scripts import SHARED, matcher, scripts_in
from tokengraft.vocab.slots import can_evict
from tokengraft.vocab.vocabulary import Vocabulary

EXAMPLES = 5


def _by_script(vocabulary: Vocabulary, ids: list[int]) -> dict[str, list[int]]:
    """Each piece under every script that confines it, as `evictable` would find it, but in one pass."""
    texts = {i: vocabulary.text(vocabulary.pieces[i]) for i in ids}
    scripts = {i: scripts_in(text) for i, text in texts.items()}
    if vocabulary.kind == "byte-level":
        # A piece that ends inside a character may belong to a script that one of its endings is in.
        open_ended = defaultdict(list)
        for i in (i for i, text in texts.items() if text.endswith("\ufffd")):
            end = piece_bytes(vocabulary.pieces[i])[-3:]
            endings = b" ".join(end + bytes([byte, byte]) for byte in range(0x80, 0xC0)).decode(errors="ignore")
            for script in scripts_in(endings) - scripts[i]:
                open_ended[script].append(i)
        for script, candidates in open_ended.items():
            confined = vocabulary.confined_to(matcher(own=[script]))
            for i in candidates:
                if confined(vocabulary.pieces[i]):
                    scripts[i].add(script)
    members = defaultdict(list)
    for i, found in scripts.items():
        for script in found or (SHARED,):
            members[script].append(i)
    return members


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
    members = _by_script(vocabulary, ordinary)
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
