"""Very long lines, in passages. A book on one line could not be sampled, and encoding it whole would fill memory."""

import re
from collections.abc import Iterable, Iterator

LONGEST_LINE = 1 << 18
_AT_SPACES = re.compile(rb"(?s).{1,32768}[^ ]*")
_AT_CHARACTERS = re.compile(rb"(?s).{1,32768}[\x80-\xbf]*")
_SEAM = 128  # characters on each side of a cut


def passages(line: bytes) -> list[bytes]:
    return _AT_SPACES.findall(line) if len(line) > LONGEST_LINE else [line]


def short_lines(lines: Iterable[bytes], *, seams: bool = False) -> Iterator[str]:
    """The lines, with a long one in passages, even where it has no space.

    `seams` adds the text around each cut, for a caller that must see every token of the line.
    """
    for line in lines:
        before = ""
        for passage in passages(line):
            for part in _AT_CHARACTERS.findall(passage) if len(passage) > LONGEST_LINE else [passage]:
                text = part.decode()
                if seams and before:
                    yield before[-_SEAM:] + text[:_SEAM]
                yield (before := text)
