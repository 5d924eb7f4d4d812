"""Finding the column that holds the text, and the text in a record."""

import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from typing import Any

from tokengraft.errors import TokengraftError

# Any of the others may be a mere label beside `text`.
USUAL = ("text", "content", "body", "sentence", "paragraph", "document", "article", "raw_content")
# "Text" in other languages.
TRANSLATED = (
    *("tekst", "teksti", "teks", "texte", "texto", "testo", "metin", "текст", "κείμενο", "טקסט", "نص", "النص", "متن"),
    *("पाठ", "ข้อความ", "文本", "テキスト", "本文", "텍스트"),
)
_LABEL = re.compile(r"(.*[._ -])?(_?id|uid|uuid|url|uri|path|file|filename|date|timestamp|label|lang|language|source)")
_LISTED = 30


def plain(column: str) -> str:
    return column.strip().casefold()


def choose_column(columns: Sequence[str], textual: Sequence[str], wanted: str | None, name: str) -> str:
    """`textual` are those of the columns that could hold the text. A nested one is named as in `meta.title`."""
    if wanted is None:
        usual = [column for column in textual if plain(column) in USUAL]
        found = [column for column in textual if plain(column) == USUAL[0]] or usual
        found = found or [column for column in textual if plain(column) in TRANSLATED]
        # The only column of strings is not the text if it is an id, or stands beside a `text` of another type.
        if not any(plain(column) in USUAL for column in columns) and len(textual) == 1:
            found = [column for column in textual if not _LABEL.fullmatch(plain(column))]
        problem = "has no obvious text column"
    else:
        found = [column for column in textual if column == wanted]
        found = found or [column for column in textual if plain(column) == plain(wanted)]
        problem = f"has no single column of text named {wanted!r}"
    if len(found) == 1:
        return found[0]
    listed = ", ".join(repr(column[:60]) for column in columns[:_LISTED])
    if len(columns) > _LISTED:
        listed += ", ..."
    raise TokengraftError(f"{name} {problem}. Its columns are: {listed or 'none'}. Name one with --text-column.")


def _unnumbered(value: Any) -> Any:
    """By default, pandas writes a column as {"0": ..., "1": ...}."""
    return (
        list(value.values())
        if isinstance(value, dict) and value and all(map(str.isdecimal, map(str, value)))
        else value
    )


def _leaves(value: Any, path: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], Any]]:
    value = _unnumbered(value) if path else value
    if isinstance(value, dict) and value:
        for key, item in value.items():
            yield from _leaves(item, (*path, str(key)))
    elif isinstance(value, list) and value:
        for item in value:
            yield from _leaves(item, path)
    else:
        yield path, value


def _is_missing(value: Any) -> bool:
    return value is None or value != value  # pandas writes NaN


def path_to_text(records: Sequence[Any], wanted: str | None, name: str) -> tuple[str, ...]:
    """The keys that lead to the text, judged from the first records. None are needed where records are strings."""
    leaves = [leaf for record in records for leaf in _leaves(record) if leaf[0]]
    if not leaves:
        return ()
    paths = {".".join(path): path for path, _ in leaves}
    textual = dict.fromkeys(
        ".".join(path)
        for path, value in leaves
        if isinstance(value, str) or (_is_missing(value) and ".".join(path) == (wanted or USUAL[0]))
    )
    wrapped = [column for column in textual if paths[column][1:] == USUAL[:1]]  # as in {"data": [{"text": ...}]}
    if not wanted and len(records) == len(wrapped) == 1 and not set(USUAL).intersection(map(plain, textual)):
        return paths[wrapped[0]]
    return paths[choose_column(list(paths), list(textual), wanted, name)]


def _texts_at(value: Any, path: tuple[str, ...]) -> Iterator[str]:
    if isinstance(value, str) and not path:
        yield value
    elif isinstance(value, list):
        for item in value:
            yield from _texts_at(item, path)
    elif isinstance(value, dict) and path and path[0] in value:
        yield from _texts_at(value[path[0]], path[1:])
    elif (column := _unnumbered(value)) is not value:
        yield from _texts_at(column, path)
    elif not _is_missing(value):
        raise LookupError


def texts_of(records: Iterable[tuple[str, Any]], wanted: str | None, name: str) -> Iterator[bytes]:
    """The text of records that each come with their place. A null is an empty text, and anything else a fault."""
    records, first, size = iter(records), [], 0
    for place, record in records:
        first.append((place, record))
        if len(first) == 100 or (size := size + len(str(record))) > 1 << 20:
            break
    path = path_to_text([record for _, record in first], wanted, name)
    for place, record in chain(first, records):
        try:
            yield "\n".join(_texts_at(record, path)).encode()
        except LookupError:
            expected = f"has no text in {'.'.join(path)!r}" if path else "is not a string"
            raise TokengraftError(f"{name}, {place}: the record {expected}. Mend or remove it.") from None
        except UnicodeEncodeError:
            raise TokengraftError(f"{name}, {place}: the text has half a surrogate pair. Mend or remove it.") from None
