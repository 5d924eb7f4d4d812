"""The text column of a Parquet or Arrow file."""

import os
from collections.abc import Iterator
from typing import BinaryIO

import pyarrow as pa
import pyarrow.compute as pc

from tokengraft.corpus.countfile import holds_counts
from tokengraft.corpus.read import streams
from tokengraft.corpus.read.columns import choose_column
from tokengraft.errors import TokengraftError
from tokengraft.storage.locations import is_outside_fault

PARQUET, ARROW_FILE, ARROW_STREAM = b"PAR1\x15", b"ARROW1\0\0", b"\xff\xff\xff\xff"
_ROWS = 256
_LISTS = (pa.ListType, pa.LargeListType, pa.FixedSizeListType)


def is_table(head: bytes) -> bool:
    return head.startswith((PARQUET, ARROW_FILE, ARROW_STREAM))


def needs_running_text(name: str) -> TokengraftError:
    return TokengraftError(
        f"{name} holds saved word counts, and this needs running text. Counts cannot serve as test or keep text, "
        "nor for --phrases, training, `build`, or evaluation without --test-text. Give the text itself."
    )


def _leaves(kind: pa.DataType, path: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], bool]]:
    """The path to each column, nested ones too, and whether it holds strings."""
    if isinstance(kind, pa.StructType):
        for field in kind:
            yield from _leaves(field.type, (*path, field.name))
    elif isinstance(kind, (*_LISTS, pa.DictionaryType)):
        yield from _leaves(kind.value_type, path)
    else:
        yield path, kind in (pa.string(), pa.large_string(), pa.string_view())


def _path_to_text(schema: pa.Schema, wanted: str | None, name: str) -> tuple[str, ...]:
    if holds_counts(schema):
        raise needs_running_text(name)
    leaves = {".".join(path): (path, textual) for path, textual in _leaves(pa.struct(schema))}
    return leaves[choose_column(list(leaves), [key for key, leaf in leaves.items() if leaf[1]], wanted, name)][0]


def _strings_at(array: pa.Array, path: tuple[str, ...]) -> pa.Array:
    if isinstance(array.type, _LISTS):
        return _strings_at(array.flatten(), path)
    if isinstance(array.type, pa.DictionaryType):
        return _strings_at(array.dictionary_decode(), path)
    return _strings_at(pc.struct_field(array, [path[0]]), path[1:]) if path else array.cast(pa.large_string())


def _columns(file: BinaryIO, head: bytes, wanted: str | None, name: str) -> Iterator[tuple[pa.Array, tuple[str, ...]]]:
    """Stretches of the top-level column that holds the text, with the path to the text within it."""
    if head.startswith(PARQUET):
        import pyarrow.parquet as pq

        reader = pq.ParquetFile(file, buffer_size=streams.CHUNK, pre_buffer=False, page_checksum_verification=True)
        path = _path_to_text(reader.schema_arrow, wanted, name)
        size = sum(reader.metadata.row_group(group).total_byte_size for group in range(reader.num_row_groups))
        streams.check_expansion(size, stored := file.seek(0, os.SEEK_END), name)
        # One huge value that many rows refer to would fill memory within a single batch.
        rows = 1 if size > max(streams.CHUNK, 100 * stored) else _ROWS
        batches = reader.iter_batches(rows, columns=[path[0]], use_threads=False)
    elif head.startswith(ARROW_FILE):
        reader = pa.ipc.open_file(file)
        path = _path_to_text(reader.schema, wanted, name)
        batches = map(reader.get_batch, range(reader.num_record_batches))
    else:
        file.seek(-8, os.SEEK_END)
        if file.read() != ARROW_STREAM + bytes(4):
            raise ValueError("the stream has no end mark")
        file.seek(0)
        batches = pa.ipc.open_stream(file)
        path = _path_to_text(batches.schema, wanted, name)
    for batch in batches:
        batch[path[0]].validate(full=True)
        for start in range(0, batch.num_rows, _ROWS):
            yield batch[path[0]].slice(start, _ROWS), path[1:]


def table_texts(file: BinaryIO, head: bytes, wanted: str | None, name: str) -> Iterator[bytes]:
    row, size, stored = 0, 0, file.seek(0, os.SEEK_END)
    try:
        for column, path in _columns(file, head, wanted, name):
            texts = _strings_at(column, path).drop_null().view(pa.large_binary())
            streams.check_expansion(size := size + texts.nbytes, stored, name)
            if (pc.max(pc.binary_length(texts)).as_py() or 0) > streams.MAX_RECORD:
                raise streams.too_long(name, f"rows {row + 1:,} to {row + len(column):,}")
            yield from texts.to_pylist()
            row += len(column)
    except (ValueError, pa.ArrowException, OSError) as error:
        if is_outside_fault(error):
            raise
        raise TokengraftError(
            f"{name} is cut short or damaged at or after row {row + 1:,} ({str(error).strip()}). "
            "Download or write it again."
        ) from error
