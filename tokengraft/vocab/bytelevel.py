"""A byte-level BPE `tokenizer.json`, whose pieces spell each byte as one printable character."""

import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache, cached_property
from itertools import chain
from typing import Any, Self

import numpy as np
import regex
from tokenizers import Tokenizer

from tokengraft.errors import TokengraftError
from tokengraft.vocab.encoders import Encoder, TokenizersEncoder
from tokengraft.vocab.merging import Merger, splits
from tokengraft.vocab.names import JSON
from tokengraft.vocab.scripts import matcher, scripts_in
from tokengraft.vocab.tokenizer_json import Document, backend, edit_bpe, merge_pairs, piece_bytes, spell_bytes, steps
from tokengraft.vocab.vocabulary import Habits, Ids, Scored, Vocabulary

_OPEN_END = regex.compile(rb"(?:[\xc2-\xdf]|[\xe0-\xef][\x80-\xbf]?|[\xf0-\xf4][\x80-\xbf]{2})\Z")
_UNASSIGNED = regex.compile(r"\p{Cn}")
_BATCH = 20_000
NOTE_MARK = rb'"tokengraft": "{\"format\"'  # how a file with a note shows it


@cache
def _completions(lead: bytes) -> str:
    """Every assigned character that starts with these bytes."""
    size = 2 if lead[0] < 0xE0 else 3 if lead[0] < 0xF0 else 4
    endings = [lead]
    for _ in range(size - len(lead)):
        endings = [start + bytes([byte]) for start in endings for byte in range(0x80, 0xC0)]
    return _UNASSIGNED.sub("", b"".join(endings).decode(errors="ignore"))


def _leads_only_to(lead: bytes, characters: regex.Pattern[str]) -> bool:
    return bool(_completions(lead)) and not characters.sub("", _completions(lead))


class ByteLevelVocabulary(Vocabulary):
    kind = "byte-level"
    file_name = JSON
    space = "Ġ"

    def __init__(self, document: dict[str, Any]) -> None:
        self.document = document
        model = document["model"]
        added = {token["id"]: token["content"] for token in document.get("added_tokens", [])}
        by_id = {i: piece for piece, i in model["vocab"].items()} | added
        if by_id.keys() != set(range(len(by_id))):
            raise TokengraftError(
                "The ids in tokenizer.json have gaps, so its rows cannot be placed. Give another base."
            )
        self.pieces = [by_id[i] for i in range(len(by_id))]
        self.ordinary = [i not in added for i in range(len(by_id))]
        self.added = frozenset(added.values())
        self.ranks = {pair: -float(rank) for rank, pair in enumerate(merge_pairs(model))}
        merged = {left + right: score for (left, right), score in reversed(self.ranks.items())}
        self.scores = [merged.get(piece, 0.0) for piece in self.pieces]
        self.lowest_score = -float(len(model["merges"]))
        self.habits = Habits(
            byte_fallback=True,
            dummy_prefix=any(step.get("add_prefix_space") for step in steps(document.get("pre_tokenizer"))),
            split_digits=True,
            split_scripts=True,
            max_length=16,
            normalizer=", ".join(step["type"] for step in steps(document.get("normalizer"))) or "identity",
        )

    @cached_property
    def tokenizer(self) -> Tokenizer:
        return backend(self.document)

    def text(self, piece: str) -> str:
        return piece if piece in self.added else piece_bytes(piece).decode(errors="replace")

    def spell(self, text: str) -> str:
        return spell_bytes(text.encode())

    @staticmethod
    def readable(piece: str) -> str:
        return piece_bytes(piece).decode(errors="backslashreplace").replace(" ", "▁")

    def scripts_of(self, i: int) -> set[str]:
        scripts = scripts_in(self.texts[i])
        if self.texts[i].endswith("\ufffd") and (lead := _OPEN_END.search(piece_bytes(self.pieces[i]))):
            scripts |= {s for s in scripts_in(_completions(lead[0])[:1]) if _leads_only_to(lead[0], matcher([s]))}
        return scripts

    def confined_to(self, characters: regex.Pattern[str]) -> Callable[[str], bool]:
        def confined(piece: str) -> bool:
            raw = piece_bytes(piece)
            if characters.search(raw.decode(errors="replace")):
                return True
            # Scripts share leading bytes, so a part of a character counts only if it can end in no other script.
            lead = _OPEN_END.search(raw)
            return lead is not None and _leads_only_to(lead[0], characters)

        return confined

    def normalize(self, texts: Sequence[str]) -> list[str]:
        normalizer = self.tokenizer.normalizer
        return [normalizer.normalize_str(text) for text in texts] if normalizer else list(texts)

    def segment(self, texts: Sequence[str]) -> tuple[Ids, Ids]:
        ordinary = np.array(self.ordinary)
        ids, lengths = [np.empty(0, np.int64)], [np.empty(0, np.int64)]
        for start in range(0, len(texts), _BATCH):
            batch = self.tokenizer.encode_batch(list(texts[start : start + _BATCH]), add_special_tokens=False)
            sizes = np.fromiter(map(len, batch), np.int64, len(batch))
            flat = np.fromiter(chain.from_iterable(one.ids for one in batch), np.int64, sizes.sum())
            words = np.fromiter(chain.from_iterable(one.word_ids for one in batch), np.int64, len(flat))
            flat[~ordinary[flat]] = -1
            # No merge crosses the pre-tokenizer's cuts.
            text_of = np.repeat(np.arange(len(batch)), sizes)
            cuts = np.flatnonzero((np.diff(words) != 0) & (np.diff(text_of) == 0)) + 1
            ids.append(np.insert(flat, cuts, -1))
            lengths.append(sizes + np.bincount(text_of[cuts], minlength=len(batch)))
        return np.concatenate(ids), np.concatenate(lengths)

    @cached_property
    def encoder(self) -> Encoder:
        return TokenizersEncoder(self.tokenizer, self.document)

    def decode(self, ids: Sequence[int]) -> str:
        return self.tokenizer.decode(list(ids), skip_special_tokens=False)

    def unreachable(self, ids: Iterable[int]) -> set[int]:
        # The model is asked directly, because no text is a part of a character, yet such a piece is a step to others.
        tokenize = self.tokenizer.model.tokenize
        return {i for i in ids if [token.id for token in tokenize(self.pieces[i])] != [i]}

    def merger(self) -> Merger:
        return Merger(lambda left, right: self.ranks.get((left, right)), self.lowest_score)

    def is_irreplaceable(self, piece: str) -> bool:
        return len(piece) == 1

    def attributes(self) -> Sequence[object]:
        return self.ordinary

    def configuration(self) -> object:
        return [self.document.get(part) for part in ("normalizer", "pre_tokenizer")]

    def restricted(self, alphabet: set[str], target: regex.Pattern[str]) -> Self:
        usable = set(self.spell(" " + "".join(alphabet))).issuperset
        model = self.document["model"]
        pieces = [piece for piece in model["vocab"] if (usable(piece) or len(piece) == 1) and piece not in self.added]
        small = {
            "vocab": {piece: i for i, piece in enumerate(pieces)},
            "merges": [list(pair) for pair in self.ranks if usable(pair[0] + pair[1])],
        }
        return type(self)(self.document | {"model": model | small, "added_tokens": [], "post_processor": None})

    def edited(self, changes: Mapping[int, Scored]) -> Self:
        gone = {self.pieces[i] for i in changes if i < len(self.pieces)}
        new = [scored.piece for scored in sorted(changes.values(), key=lambda scored: -scored.score)]
        exists = (self.document["model"]["vocab"].keys() - gone - self.added | set(new)).__contains__
        merges = [pair for piece in new for pair in splits(piece, exists)]
        edited = type(self)(edit_bpe(self.document, {i: scored.piece for i, scored in changes.items()}, gone, merges))
        return self._with_context(edited)

    def dumps(self, note: str | None = None) -> bytes:
        model = self.document["model"] | ({"tokengraft": note} if note else {})
        return json.dumps(self.document | {"model": model}, ensure_ascii=False).encode()

    def note(self) -> str | None:
        return self.document["model"].get("tokengraft")

    def written_into(self, document: Document, base: Self, rows: Mapping[int, int]) -> Document:
        return self.document
