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
    new_ids = {str(old): new for new, old in enumerate(kept)}
    try:
        header, *rows = filter(None, csv.reader(io.StringIO(content.decode("utf-8-sig"), newline="")))
    except (ValueError, csv.Error):
        header, rows = [], []
    if header[:1] != ["id"]:
        raise TokengraftError(f"The base's {TABLE} is not as it was written: CSV with commas, in UTF-8. Remove it.")
    rows = [row for row in rows if row[0] in new_ids]
    table = io.StringIO()
    csv.writer(table).writerows([header, *([new_ids[old], *cells] for old, *cells in rows)])
    return table.getvalue().encode(), [new_ids[row[0]] for row in rows]
