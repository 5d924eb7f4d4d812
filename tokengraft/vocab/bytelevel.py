"""A byte-level BPE `tokenizer.json`, whose pieces spell each byte as one printable character."""

import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from copy import copy
from functools import cached_property
from itertools import chain
from typing import Self

import numpy as np
import regex
from tokenizers import Tokenizer

from tokengraft.errors import TokengraftError
from tokengraft.vocab.configs import Added, with_added
from tokengraft.vocab.encoders import Encoder, TokenizersEncoder
from tokengraft.vocab.merging import Merger, splits
from tokengraft.vocab.names import JSON
from tokengraft.vocab.partial import possible_characters
from tokengraft.vocab.patterns import joining_marks, marks_of, patterns_of, plain_pattern
from tokengraft.vocab.pre_token_shape import PreTokenShape
from tokengraft.vocab.scripts import characters_in, matcher, scripts_in
from tokengraft.vocab.tokenizer_json import (
    Document,
    Pair,
    backend,
    edit_bpe,
    merge_pairs,
    merges_by_id,
    piece_bytes,
    shared_backend,
    spell_bytes,
    steps,
)
from tokengraft.vocab.vocabulary import Faults, Habits, Ids, Scored, Shape, Vocabulary

_BATCH, _ROW = 20_000, 250
_NO_MODEL: Document = {"model": {"type": "BPE", "vocab": {}, "merges": []}, "added_tokens": [], "post_processor": None}


class ByteLevelVocabulary(Vocabulary):
    kind = "byte-level"
    file_name = JSON
    space = "Ġ"

    def __init__(self, document: Document) -> None:
        self.document = document
        added = {token["id"]: token["content"] for token in document.get("added_tokens", [])}
        by_id = {i: piece for piece, i in document["model"]["vocab"].items()} | added
        try:
            self.pieces = list(map(by_id.__getitem__, range(len(by_id))))
        except KeyError:
            raise TokengraftError(
                "The ids in tokenizer.json have gaps, so its rows cannot be placed. Give another base."
            ) from None
        self.ordinary = [i not in added for i in range(len(by_id))]
        self.added = frozenset(added.values())
        self.lowest_score = -float(len(document["model"]["merges"]))

    @cached_property
    def _merge_scores(self) -> dict[Pair, int]:
        return dict(zip(merge_pairs(self.document["model"]), range(0, int(self.lowest_score), -1), strict=True))

    @cached_property
    def scores(self) -> list[float]:
        merged = list(map("".join, merge_pairs(self.document["model"])))
        ranks = dict(zip(reversed(merged), reversed(range(len(merged))), strict=True))  # of each piece's first merge
        return [-float(ranks[piece]) if piece in ranks else 0.0 for piece in self.pieces]

    @cached_property
    def habits(self) -> Habits:
        return Habits(
            byte_fallback=True,
            dummy_prefix=any(step.get("add_prefix_space") for step in steps(self.document["pre_tokenizer"])),
            split_digits=len(self.pre_tokens("12")) > 1,
            split_scripts=len(self.pre_tokens("aб")) > 1,
            max_length=None,
            normalizer=", ".join(step["type"] for step in steps(self.document.get("normalizer"))) or "identity",
        )

    @cached_property
    def texts(self) -> list[str]:
        spaced = (piece.replace("Ġ", " ") for piece in self.pieces)
        return [text if text.isascii() else self.text(piece) for piece, text in zip(self.pieces, spaced, strict=True)]

    @cached_property
    def tokenizer(self) -> Tokenizer:
        return shared_backend(self._content)

    @cached_property
    def _model(self) -> Tokenizer:
        return Tokenizer(self.tokenizer.model)

    @cached_property
    def _content(self) -> bytes:
        return json.dumps(self.document, ensure_ascii=False, check_circular=False).encode()

    @cached_property
    def _preparation(self) -> Tokenizer:
        """The normalizer and the pre-tokenizer without the model, which is slow to load, and without a prefix."""
        found = steps(self.document["pre_tokenizer"])
        bare = [step | {"add_prefix_space": False} if step["type"] == "ByteLevel" else step for step in found]
        return backend(self.document | _NO_MODEL | {"pre_tokenizer": {"type": "Sequence", "pretokenizers": bare}})

    @cached_property
    def _pre_tokenize(self) -> Callable[[str], list[tuple[str, tuple[int, int]]]]:
        return self._preparation.pre_tokenizer.pre_tokenize_str

    @property
    def split_patterns(self) -> list[str]:
        return patterns_of(self.document["pre_tokenizer"])

    def pre_tokens(self, text: str) -> list[str]:
        return [part for part, _ in self._pre_tokenize(text)]

    def cutting_at_marks(self, scripts: Sequence[str]) -> list[str]:
        def is_cut(script: str) -> bool:
            letter = characters_in(rf"[\p{{sc={script}}}&&[\p{{Ll}}\p{{Lo}}]]")[:1]
            marks = regex.findall(r"\p{M}", "".join(marks_of(script)))
            return bool(letter and marks) and len(self.pre_tokens(letter + marks[0] + letter)) > 1

        return list(filter(is_cut, scripts))

    def with_marks_joined(self, scripts: Sequence[str]) -> Self:
        if not (cut := self.cutting_at_marks(scripts)):
            return self
        # After a Split, ByteLevel would put its space before every pre-token.
        if self.habits.dummy_prefix:
            raise TokengraftError(
                "This base adds a space before the text, which a changed split pattern cannot do. "
                "Leave out --join-marks, or give the base with add_prefix_space off in its tokenizer.json."
            )
        joined = copy(self)
        joined._model = self._model
        joined.document = self.document | {"pre_tokenizer": joining_marks(self.document["pre_tokenizer"], cut)}
        for name in ("tokenizer", "encoder", "habits", "_content", "_preparation", "_pre_tokenize"):
            vars(joined).pop(name, None)
        if still := joined.cutting_at_marks(cut):
            raise TokengraftError(
                f"The base's split pattern has no \\p{{L}}+ that {still[0]} marks could join. Leave out --join-marks."
            )
        return joined

    def text(self, piece: str) -> str:
        return piece if piece in self.added else piece_bytes(piece).decode(errors="replace")

    def spell(self, text: str) -> str:
        return spell_bytes(text.encode())

    @staticmethod
    def readable(piece: str) -> str:
        return piece_bytes(piece).decode(errors="backslashreplace").replace(" ", "▁")

    def scripts_of(self, i: int) -> set[str]:
        scripts = scripts_in(self.texts[i])
        for choice in possible_characters(piece_bytes(self.pieces[i])) if "\ufffd" in self.texts[i] else ():
            scripts |= {script for script in scripts_in(choice[0]) if not matcher([script]).sub("", choice)}
        return scripts

    def confined_to(self, characters: regex.Pattern[str]) -> Callable[[str], bool]:
        only = regex.compile(f"(?:{characters.pattern})+").fullmatch

        def confined(piece: str) -> bool:
            raw = piece_bytes(piece)
            # Scripts share bytes, so a part of a character counts only if it can belong to no other script.
            return bool(characters.search(raw.decode(errors="replace"))) or any(map(only, possible_characters(raw)))

        return confined

    def sharing_a_start(self, text: str) -> str:
        first = self.merger().split(self.spell(text))[:2]
        return "".join(possible_characters(piece_bytes("".join(first))))

    def normalize(self, texts: Sequence[str]) -> list[str]:
        normalizer = self._preparation.normalizer
        return list(map(normalizer.normalize_str, texts)) if normalizer else list(texts)

    def segment(self, texts: Sequence[str]) -> tuple[Ids, Ids]:
        sizes = np.fromiter(map(len, self.pieces), np.int64)
        # The model silently drops a byte that has no piece, as a few have in SmolLM2.
        lacking = "".join(char for char in spell_bytes(bytes(range(256))) if char not in self.ids)
        if lacking:
            texts = ["" if set(lacking).intersection(text) else text for text in texts]
        found = [np.empty(0, np.int64)]
        for start in range(0, len(texts), _BATCH):
            rows = [list(texts[i : i + _ROW]) for i in range(start, min(start + _BATCH, len(texts)), _ROW)]
            encoded = self._model.encode_batch_fast(rows, is_pretokenized=True)
            found.append(np.fromiter(chain.from_iterable(row.ids for row in encoded), np.int64))
        ids = np.concatenate(found)
        ends = np.searchsorted(np.cumsum(sizes[ids]), np.cumsum(np.fromiter(map(len, texts), np.int64)), "right")
        return np.where(np.array(self.ordinary)[ids], ids, -1), np.diff(ends, prepend=0)

    @cached_property
    def encoder(self) -> Encoder:
        return TokenizersEncoder(self.tokenizer, self.document)

    def decode(self, ids: Sequence[int]) -> str:
        return self.tokenizer.decode(list(ids), skip_special_tokens=False)

    def unreachable(self, ids: Iterable[int]) -> set[int]:
        # The model is asked directly, because no text is a part of a character, yet such a piece is a step to others.
        asked = np.fromiter(ids, np.int64)
        found, lengths = self.segment([self.pieces[i] for i in asked.tolist()])
        return set(asked[(lengths != 1) | (np.append(found, -1)[np.cumsum(lengths) - 1] != asked)].tolist())

    def merger(self) -> Merger:
        scores = self._merge_scores
        return Merger(lambda left, right: scores.get((left, right)), self.lowest_score)

    def shape(self, targets: Sequence[str], phrases: bool) -> Shape:
        return PreTokenShape(self.pre_tokens, plain_pattern(self.document["pre_tokenizer"]), targets)

    def piece_faults(self, adapted: Self, new: Sequence[int], targets: Sequence[str], phrases: bool) -> Faults:
        pieces, shape, split = [adapted.pieces[i] for i in new], adapted.shape(targets, phrases), adapted.merger().split
        return {
            "cross the pre-tokenizer's cuts": list(filter(shape.objection, pieces)),
            # With `ignore_merges` a whole pre-token is looked up, but not every runtime does that.
            "are not built by merges": [piece for piece in pieces if len(split(piece)) > 1],
        }

    def is_irreplaceable(self, piece: str) -> bool:
        return len(piece) == 1

    def attributes(self) -> Sequence[object]:
        return self.ordinary

    def configuration(self) -> object:
        return [self.document.get(part) for part in ("normalizer", "pre_tokenizer")]

    def sufficient_for(self, lines: Sequence[str]) -> Self:
        texts = [" " * self.habits.dummy_prefix + text for text in self.normalize(lines)]
        used = [
            self.pieces[i]
            for i in set(self.segment(list(self.shape([], False).runs(texts, [1] * len(texts))))[0].tolist())
        ]
        parts = {piece[i:j] for piece in used for j in range(len(piece) + 1) for i in range(max(0, j - 256), j)}
        model = self.document["model"]
        pieces = [piece for piece in model["vocab"] if (piece in parts or len(piece) == 1) and piece not in self.added]
        small = {
            "vocab": {piece: i for i, piece in enumerate(pieces)},
            "merges": [pair for pair in self._merge_scores if pair[0] + pair[1] in parts],
        }
        added = [token | {"id": i} for i, token in enumerate(self.document.get("added_tokens", []), len(pieces))]
        return type(self)(self.document | {"model": model | small, "added_tokens": added, "post_processor": None})

    def _with_merges_last(self, changes: Mapping[int, Scored]) -> Document:
        gone = {self.pieces[i] for i in changes if i < len(self.pieces)}
        new = dict.fromkeys(scored.piece for scored in sorted(changes.values(), key=lambda scored: -scored.score))
        vocab = self.document["model"]["vocab"]

        def exists(piece: str) -> bool:
            return piece in new or (piece in vocab and piece not in gone and piece not in self.added)

        merges = [pair for piece in new for pair in splits(piece, exists)]
        return edit_bpe(self.document, {i: scored.piece for i, scored in changes.items()}, gone, merges)

    def extended(self, pieces: Iterable[Scored]) -> Self:
        """The scores give the order of these merges, also where ids are ranks."""
        return type(self)(self._with_merges_last(dict(enumerate(pieces, len(self.pieces)))))

    def edited(self, changes: Mapping[int, Scored]) -> Self:
        document = self._with_merges_last(changes)
        if self.ranks_by_id:
            model, added = document["model"], {token["content"] for token in document["added_tokens"]}
            merges = merges_by_id({piece: i for piece, i in model["vocab"].items() if piece not in added})
            as_strings = bool(model["merges"]) and isinstance(model["merges"][0], str)
            document["model"] = model | {"merges": list(map(" ".join, merges)) if as_strings else merges}
        return self._with_context(type(self)(document))

    def dumps(self, note: str | None = None) -> bytes:
        if not note:
            return self._content
        return type(self)(self.document | {"model": self.document["model"] | {"tokengraft": note}})._content

    def note(self) -> str | None:
        return self.document["model"].get("tokengraft")

    def written_into(self, document: Document, base: Self, rows: Mapping[int, int]) -> Document:
        return self.document

    def with_tokens(self, added: Sequence[Added]) -> Self:
        return self._with_context(type(self)(with_added(self.document, added)))
