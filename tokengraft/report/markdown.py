"""Markdown in which users' text stays text."""

import re
from collections.abc import Sequence

from tokengraft.report.summary import COMMAND
from tokengraft.report.tables import Table, legible

_MARKUP = re.compile(r"[\\`*\[\]&|~@#]|<(?!\d)|^>|\b_|_\b|://|(?i:www)\.")


def literal(text: str) -> str:
    """Markdown that shows this text as it is."""

    def quoted(found: re.Match[str]) -> str:
        word = found[0]
        if found["command"] or not _MARKUP.search(word):
            return word
        # Unlike backslashes, a code span also keeps an address from becoming a link.
        longest = max(map(len, re.findall("`+", word)), default=0)
        fence, pad = "`" * (longest + 1), " " if longest else ""
        return f"{fence}{pad}{word}{pad}{fence}"

    return re.sub(rf"(?P<command>{COMMAND})|\S+", quoted, legible(text))


def _cell(text: str) -> str:
    """A bar ends a cell even in a code span, and parsers disagree on one that follows a backslash."""
    return literal(text.replace("\\|", r"\\x7c")).replace("|", "\\|")


def table(content: Table) -> str:
    rows = [content.header, ["---"] * len(content.header), *content.rows]
    return "\n".join(f"| {' | '.join(map(_cell, row))} |" for row in rows) if content.rows else ""


def bullets(lines: Sequence[str]) -> str:
    return "\n".join(f"- {literal(line)}" for line in lines)
