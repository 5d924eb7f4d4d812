"""One interface over BPE, Unigram and byte-level vocabularies.

A *piece* is a string as the vocabulary spells it (`▁the`, `Ġthe`); its *text* is what it stands for (` the`).
"""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple, Self

import numpy as np
import regex
from numpy.typing import NDArray

from tokengraft.vocab.merging import Merger

Ids = NDArray[np.int64]
_PLACEHOLDER = re.compile(
    r"[<\[]\|?(unused|tokens_unused|unused_token|control|special|reserved|reserved_special_token|placeholder)"
    r"_?\d+\|?[>\]]",
    re.IGNORECASE,
)


class Scored(NamedTuple):
    piece: str
    score: float


@dataclass(frozen=True)
class Habits:
    """How the base was trained, which new pieces follow."""

    byte_fallback: bool
    dummy_prefix: bool
    split_digits: bool
    split_scripts: bool
    max_length: int
    normalizer: str


class Vocabulary(ABC):
    kind: Literal["bpe", "unigram", "byte-level"]
    file_name: str
    space: str  # the piece for one space
    pieces: list[str]
    scores: list[float]
    ordinary: list[bool]  # False for control, user-defined, unknown and byte pieces
    habits: Habits
    unknown_id: int | None = None
    # Tokens that the base's other files add, and the text of its configs and templates, which may name some.
    added: frozenset[str] = frozenset()
    configs: str = ""

    @cached_property
    def ids(self) -> dict[str, int]:
        return {piece: i for i, piece in enumerate(self.pieces)}

    @cached_property
    def texts(self) -> list[str]:
        return list(map(self.text, self.pieces))

    @cached_property
    def placeholders(self) -> list[int]:
        """Ids that were set aside for later use, such as `<unused7>`, and that no template or config relies on."""
        return [i for i, piece in enumerate(self.pieces) if _PLACEHOLDER.fullmatch(piece) and piece not in self.configs]

    @cached_property
    def lowest_score(self) -> float:
        """Sentinels such as Mistral's -1e9 aside: counting down from those gives ties in float32."""
        real = (score for score, ordinary in zip(self.scores, self.ordinary, strict=True) if ordinary)
        return min((score for score in real if score > -(2**22)), default=0.0)

    def extended(self, pieces: Iterable[Scored]) -> Self:
        return self.edited(dict(enumerate(pieces, len(self.pieces))))

    def ingredients(self, pieces: Iterable[str]) -> dict[str, tuple[str, ...]]:
        """What each of these is directly built from, and so on down: BPE's last merge, or Unigram's characters."""
        if self.kind != "unigram":
            return self.merger().trees(pieces)
        found = {piece: tuple(piece) if len(piece) > 1 else () for piece in pieces}
        return found | {char: () for piece in found for char in piece}

    @abstractmethod
    def text(self, piece: str) -> str:
        """What a piece stands for, with U+FFFD for a part of a character."""

    @abstractmethod
    def spell(self, text: str) -> str:
        """The piece that would stand for this text."""

    @abstractmethod
    def confined_to(self, characters: regex.Pattern[str]) -> Callable[[str], bool]:
        """A test of whether a piece can only occur in text that has one of these characters."""

    @abstractmethod
    def normalize(self, texts: Sequence[str]) -> list[str]:
        """The base's normalization of characters, with spaces left as they are."""

    @abstractmethod
    def segment(self, texts: Sequence[str]) -> tuple[Ids, Ids]:
        """Encode with no prefix added, and return all ids in a row with the number for each text.

        A -1 stands wherever no piece may ever span the gap.
        """

    @abstractmethod
    def encode(self, lines: Sequence[str]) -> list[list[int]]:
        """Encode as users will, without special tokens."""

    @abstractmethod
    def decode(self, ids: Sequence[int]) -> str: ...

    @abstractmethod
    def unreachable(self, ids: Iterable[int]) -> set[int]:
        """Those of these ids whose own text does not encode to them."""

    @abstractmethod
    def merger(self) -> Merger: ...

    @abstractmethod
    def restricted(self, alphabet: set[str]) -> Self:
        """A vocabulary, with ids of its own, that is quicker to edit and encodes text in this alphabet alike."""

    @abstractmethod
    def edited(self, changes: Mapping[int, Scored]) -> Self:
        """A copy with ordinary pieces written at these ids. Ids past the end must follow it without a gap."""

    @abstractmethod
    def dumps(self, note: str | None = None) -> bytes:
        """The file. A note rides in a field that no runtime reads."""

    @abstractmethod
    def note(self) -> str | None: ...
