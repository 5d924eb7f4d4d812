"""The records of JSON Lines, of a JSON array, or of documents laid end to end, read as a stream."""

import json
import re
from collections.abc import Iterator
from typing import Any

from tokengraft.corpus.read import streams
from tokengraft.errors import TokengraftError

_DECODER = json.JSONDecoder()
_CONTENT = re.compile(r"[^\s\ufeff]|\Z")
# A fault this near the end of what has been read may be a value cut in two, such as `-Infinity`.
_NEAR_END = 16


class _Cursor:
    def __init__(self, chunks: Iterator[str], name: str) -> None:
        self._chunks, self._name = chunks, name
        self._text, self._at, self.line = "", 0, 1

    def _move(self, to: int) -> None:
        self.line += self._text.count("\n", self._at, to)
        self._at = to

    def _read_more(self) -> bool:
        """At least as much again as is waiting, so that a long record takes linear time."""
        parts, size = [self._text[self._at :]], 0
        if len(parts[0]) > streams.MAX_RECORD:
            raise streams.too_long(self._name, f"line {self.line:,}")
        for chunk in self._chunks:
            parts.append(chunk)
            if (size := size + len(chunk)) >= min(len(parts[0]), streams.MAX_RECORD - len(parts[0])):
                break
        self._text, self._at = "".join(parts), 0
        return size > 0

    def peek(self) -> str:
        """The next character that is not whitespace, or nothing at the end."""
        while True:
            found = _CONTENT.search(self._text, self._at)
            assert found
            self._move(found.start())
            if found.group() or not self._read_more():
                return found.group()

    def skip(self, character: str) -> bool:
        there = self.peek() == character
        self._at += there
        return there

    def value(self, place: str) -> Any:
        while True:
            try:
                value, end = _DECODER.raw_decode(self._text, self._at)
            except json.JSONDecodeError as error:
                cut = error.pos > len(self._text) - _NEAR_END or error.msg.startswith("Unterminated")
                if not (cut and self._read_more()):
                    raise self.broken(place, error.msg.removesuffix(" at").removesuffix(" starting")) from error
            except (RecursionError, ValueError) as error:
                raise self.broken(place, "nested too deeply, or a number too long") from error
            else:
                self._move(end)
                return value

    def broken(self, place: str, cause: str) -> TokengraftError:
        return TokengraftError(f"{self._name}, {place}: broken JSON ({cause}). Mend or remove the record.")


def json_records(chunks: Iterator[str], name: str) -> Iterator[tuple[str, Any]]:
    cursor, number = _Cursor(chunks, name), 0
    while cursor.peek():
        if not cursor.skip("["):
            place = f"line {cursor.line:,}"
            yield place, cursor.value(place)
            continue
        while not cursor.skip("]"):
            place = f"line {cursor.line:,}, record {(number := number + 1):,}"
            yield place, cursor.value(place)
            if not cursor.skip(",") and cursor.peek() != "]":
                raise cursor.broken(place, "no comma or closing bracket follows")
