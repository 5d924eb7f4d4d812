"""Saved counts: an Arrow file of word, count and starts, whose metadata gives its kind and format."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, BinaryIO, Literal

import pyarrow as pa
import pyarrow.compute as pc

from tokengraft.corpus.batch import Batch, arrow, as_mask, as_numpy
from tokengraft.errors import TokengraftError
from tokengraft.storage.locations import accessing, filesystem, is_outside_fault, scratch_file
from tokengraft.storage.store import Artifact, Store, write_whole

FORMAT = 1
Kind = Literal["words", "bigrams"]
COLUMNS = pa.schema({"word": pa.string(), "count": pa.int64(), "starts": pa.bool_()})
_KIND, _FORMAT = b"tokengraft.counts", b"tokengraft.format"

# In a batch, this ends a word that does not follow a space but a cut. No word holds a line break of its own.
FOLLOWS_CUT = "\n"


def as_rows(batch: Batch) -> pa.RecordBatch:
    starts = pc.invert(pc.ends_with(batch.words, FOLLOWS_CUT))
    return pa.record_batch([pc.ascii_rtrim(batch.words, FOLLOWS_CUT), arrow(batch.counts), starts], schema=COLUMNS)


def marked(batch: Batch, starts: Any) -> Batch:
    if starts.all():
        return batch
    choices = Batch.of({FOLLOWS_CUT: 0, "": 0}).words
    marks = choices.take(arrow(starts.astype("int8")))
    return Batch(pc.binary_join_element_wise(batch.words, marks, choices[1]), batch.counts)


def _evenly(batches: Iterable[Batch]) -> Iterator[Batch]:
    """The same rows always give the same batches, and so the same bytes, however they arrive."""
    waiting = Batch.of({})
    for batch in batches:
        *whole, waiting = list(Batch.joined([waiting, batch]).slices()) or [waiting]
        yield from whole
    if waiting:
        yield waiting


def _write(path: Path, batches: Iterable[Batch], kind: Kind = "words") -> tuple[int, int]:
    """Returns the total of the counts, and the number of rows."""
    schema = COLUMNS.with_metadata({_KIND: kind, _FORMAT: str(FORMAT)})
    total = rows = 0
    with pa.ipc.new_file(str(path), schema, options=pa.ipc.IpcWriteOptions(compression="zstd")) as writer:
        for batch in _evenly(batches):
            writer.write_batch(as_rows(batch))
            total, rows = total + int(batch.counts.sum()), rows + len(batch)
    return total, rows


def is_saved_counts(file: BinaryIO) -> bool:
    file.seek(0)
    if file.read(6) == b"ARROW1":
        with suppress(pa.ArrowInvalid):  # the reader of tables will say what is wrong
            return holds_counts(pa.ipc.open_file(file).schema)
    return False


def check_target(location: str) -> None:
    """Earlier counts are replaced, and so is an empty file. Nothing else is."""
    fs, path = filesystem(location)
    with accessing(location, "write"), suppress(FileNotFoundError):
        if fs.info(path)["type"] == "file":
            with fs.open(path, "rb") as file:
                if not file.read(1) or is_saved_counts(file):
                    return
        raise TokengraftError(f"{location} exists and is not saved counts. Give another output, or remove it.")


def save_counts(location: str, batches: Iterable[Batch], kind: Kind = "words") -> tuple[int, int]:
    check_target(location)
    with scratch_file() as path:
        written = _write(path, batches, kind)
        write_whole(location, path)
    return written


def store_counts(store: Store, batches: Iterable[Batch]) -> Artifact:
    with scratch_file() as path:
        _write(path, batches)
        return store.put(path)


def holds_counts(schema: pa.Schema) -> bool:
    return _KIND in (schema.metadata or {})


def read_counts(file: Any, name: str, kind: Kind = "words") -> Iterator[Batch]:
    try:
        reader = pa.ipc.open_file(file)
        metadata = reader.schema.metadata or {}
        if metadata.get(_KIND) != kind.encode():
            raise TokengraftError(
                f"{name} does not hold counts of {kind}. Give a file from `tokenizer count --output`."
            )
        if metadata.get(_FORMAT) != str(FORMAT).encode() or reader.schema != COLUMNS:
            raise TokengraftError(f"{name} holds counts in another format than {FORMAT}. Upgrade tokengraft.")
        for index in range(reader.num_record_batches):
            rows = reader.get_batch(index)
            rows.validate(full=True)
            words, counts, starts = rows.columns
            if any(column.null_count for column in rows.columns) or (as_numpy(counts) < 1).any():
                raise ValueError(f"batch {index + 1} has a missing value, or a count below 1")
            yield from marked(Batch(words, as_numpy(counts)), as_mask(starts)).slices()
    except (ValueError, pa.ArrowException, OSError) as error:
        if is_outside_fault(error):
            raise
        raise TokengraftError(
            f"{name} is damaged, or is not saved counts ({error}). Count the corpus again."
        ) from error
