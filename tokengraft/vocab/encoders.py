"""Any tokenizer, as far as measuring needs it: ids, where they lie in the text, and which of them are makeshifts."""

import re
from collections.abc import Sequence
from typing import NamedTuple, Protocol

from sentencepiece import SentencePieceProcessor
from tokenizers import Tokenizer

from tokengraft.vocab.tokenizer_json import Document, is_byte_level, piece_bytes, unknown_id


class Span(NamedTuple):
    id: int
    start: int
    end: int


class Encoder(Protocol):
    unknown_id: int | None

    def encode(self, lines: Sequence[str]) -> list[list[int]]: ...

    def spans(self, line: str) -> list[Span]: ...

    def is_byte(self, i: int) -> bool:
        """Whether the id stands for raw bytes, for want of a piece for the character."""


class SentencePieceEncoder:
    def __init__(self, processor: SentencePieceProcessor) -> None:
        self._processor = processor
        self.unknown_id: int | None = processor.unk_id()

    def encode(self, lines: Sequence[str]) -> list[list[int]]:
        return self._processor.encode(list(lines))

    def spans(self, line: str) -> list[Span]:
        encoded = self._processor.encode(line, return_type="offset_mapping")
        return [Span(i, *offsets) for i, offsets in zip(encoded["ids"], encoded["offsets"], strict=True)]

    def is_byte(self, i: int) -> bool:
        return self._processor.is_byte(i)


class TokenizersEncoder:
    def __init__(self, tokenizer: Tokenizer, document: Document) -> None:
        self._tokenizer, self._byte_level = tokenizer, is_byte_level(document)
        self.unknown_id = unknown_id(document)

    def encode(self, lines: Sequence[str]) -> list[list[int]]:
        return [one.ids for one in self._tokenizer.encode_batch_fast(list(lines), add_special_tokens=False)]

    def spans(self, line: str) -> list[Span]:
        encoded = self._tokenizer.encode(line, add_special_tokens=False)
        return [Span(i, *offsets) for i, offsets in zip(encoded.ids, encoded.offsets, strict=True)]

    def is_byte(self, i: int) -> bool:
        piece = self._tokenizer.id_to_token(i)
        if self._byte_level:
            return (raw := piece_bytes(piece)).decode(errors="ignore").encode() != raw
        return re.fullmatch("<0x[0-9A-F]{2}>", piece) is not None
