"""`id_map.csv`: the old id of each new one."""

import csv
import io
import re
from collections.abc import Mapping, Sequence

from tokengraft.errors import TokengraftError
from tokengraft.report.tables import legible
from tokengraft.vocab.names import ID_MAP, TABLE

_ROW = re.compile(rb'^(?:\xef\xbb\xbf)?[ "]*(\d{1,9})[ "]*[,;\t|][ "]*(\d{1,9})', re.MULTILINE)


def write_id_map(kept: Sequence[int], pieces: Mapping[int, str]) -> bytes:
    table = io.StringIO()
    writer = csv.writer(table)
    writer.writerow(["new_id", "old_id", "piece"])
    # The quote keeps a spreadsheet from running a piece as a formula.
    writer.writerows(
        [new, old, re.sub(r"^(?=\s*[-=+@])", "'", legible(pieces.get(old, "")))] for new, old in enumerate(kept)
    )
    return table.getvalue().encode()


def read_id_map(content: bytes) -> list[int]:
    rows = sorted((int(new), int(old)) for new, old in _ROW.findall(content.replace(b"\r", b"\n")))
    if not rows or [new for new, _ in rows] != list(range(len(rows))):
        raise TokengraftError(
            f"{ID_MAP} is damaged: it should be CSV in UTF-8, with each new id once and then its old id. "
            "Run `tokenizer trim` again."
        )
    return [old for _, old in rows]


def renumbered_table(content: bytes, kept: Sequence[int]) -> tuple[bytes, list[int]]:
    """An adaptation's replaced_ids.csv in the ids of a trimming of it, and those ids."""
    new_ids, table = {old: new for new, old in enumerate(kept)}, io.StringIO()
    damaged = TokengraftError(f"The base's {TABLE} should be UTF-8 CSV with the column id first. Mend or remove it.")
    try:
        text = content.decode("utf-8-sig")
        if not (start := re.search(r'(?im)^[ "]*id[ "]*([,;\t|])', text)):
            raise damaged
        header, *rows = csv.reader(io.StringIO(text[start.start() :], newline=""), delimiter=start[1])
        rows = [row for row in rows if "".join(row).strip() and int(row[0]) in new_ids]
    except (ValueError, csv.Error) as error:
        raise damaged from error
    ids = [new_ids[int(row[0])] for row in rows]
    csv.writer(table).writerows([header, *([i, *row[1:]] for i, row in zip(ids, rows, strict=True))])
    return table.getvalue().encode(), ids
