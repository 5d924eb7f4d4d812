"""The file of `--questions`: a table or JSON records with `question`, `answer` and `context`, or a SQuAD file."""

import io
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import islice
from typing import Any, BinaryIO

import pyarrow as pa
from pydantic import BaseModel

from tokengraft.corpus.read import streams
from tokengraft.corpus.read.csv_records import csv_texts
from tokengraft.corpus.read.files import DataFile, read_each
from tokengraft.corpus.read.folders import dataset_records
from tokengraft.corpus.read.readers import checked_format, head_of
from tokengraft.corpus.read.records import ARROW_FILE, PARQUET, is_table, json_records, plain
from tokengraft.corpus.read.sources import listing
from tokengraft.errors import TokengraftError
from tokengraft.settings.corpus import ReadOptions

Records = Iterator[tuple[str, Any]]  # each with its place in the file
_COLUMNS = ("question", "answer", "answers", "context")
_MOST = 100_000
_REMEDY = "Give a table or JSONL with `question`, and optionally `answer` and `context`, or a SQuAD file."


class Question(BaseModel):
    question: str
    answers: list[str] = []  # any of them is right
    context: str = ""


def _table_records(content: bytes, name: str) -> Records:
    import pyarrow.parquet as pq

    try:
        if content.startswith(PARQUET):
            table = pq.read_table(io.BytesIO(content))
        else:
            table = (pa.ipc.open_file if content.startswith(ARROW_FILE) else pa.ipc.open_stream)(content).read_all()
    except (pa.ArrowException, OSError) as error:
        raise TokengraftError(f"{name} is cut short or damaged. Download or write it again.") from error
    return ((f"row {n:,}", row) for n, row in enumerate(table.slice(0, _MOST).to_pylist(), 1))


def _csv_records(text: str, file: DataFile) -> Records:
    def column(name: str) -> list[str]:
        return list(map(bytes.decode, csv_texts(io.StringIO(text, newline=None), file._replace(text_column=name))))

    try:
        columns = {"question": column("question")}
    except TokengraftError as error:
        raise TokengraftError(str(error).replace("Name one with --text-column.", _REMEDY)) from error
    for name in _COLUMNS[1:]:
        with suppress(TokengraftError):  # the rows are sound, so there is no such column
            if len(cells := column(name)) == len(columns["question"]):
                columns[name] = cells
    rows = (dict(zip(columns, cells, strict=True)) for cells in zip(*columns.values(), strict=True))
    return ((f"row {n:,}", row) for n, row in enumerate(rows, 1))


def whole_records(file: DataFile, stream: BinaryIO) -> Records:
    if file.loader:
        return iter(dataset_records(file, stream))
    name, codec = file.location, streams.codec_of(head_of(stream))
    content = b"".join(streams.decompressed(stream, codec, name)) if codec else stream.read()
    if is_table(content):
        return _table_records(content, name)
    form = checked_format(content[: streams.HEAD], file)
    text = "".join(streams.decoded([content], file.encoding, name))
    if form == "json":
        return json_records(iter([text]), name)
    if form in ("csv", "tsv"):
        return _csv_records(text, file)
    return ((f"line {n:,}", line) for n, line in enumerate(io.StringIO(text, newline=None), 1))


def _answers(value: Any) -> list[str]:
    """SQuAD has a list of objects with `text`, and its copies on the hub an object with a list."""
    if isinstance(value, Mapping):
        return _answers(value.get("text"))
    if isinstance(value, list):
        return [answer for item in value for answer in _answers(item)]
    text = "" if value is None or value != value else str(value).strip()  # pandas writes NaN
    text.encode()  # JSON can spell half a surrogate pair
    return [text] if text else []


def _questions(record: Any, context: str = "") -> Iterator[Question]:
    """Raises LookupError for a record that holds none."""
    if isinstance(record, str):
        record = {"question": record}
    if not isinstance(record, Mapping):
        raise LookupError
    fields = {plain(str(key)): value for key, value in record.items()}
    context = "\n".join(_answers(fields.get("context"))) or context
    if "question" not in fields:
        nested = [fields[key] for key in ("data", "paragraphs", "qas") if isinstance(fields.get(key), list)]
        for inner in nested[0]:
            yield from _questions(inner, context)
        return
    answers = _answers(fields.get("answer", fields.get("answers")))
    for question in _answers(fields["question"]):
        yield Question(question=question, answers=answers, context=context)


def _read(file: DataFile, stream: BinaryIO) -> Iterator[Question]:
    for place, record in whole_records(file, stream):
        try:
            found = list(_questions(record))
        except LookupError:
            raise TokengraftError(f"{file.location}, {place}: there is no `question`. {_REMEDY}") from None
        except (UnicodeEncodeError, RecursionError):
            raise TokengraftError(f"{file.location}, {place}: the text is damaged. Mend or remove it.") from None
        yield from found


def questions_in(files: Iterable[DataFile], sources: Sequence[str]) -> list[Question]:
    if not (found := list(islice(read_each(files, _read), _MOST))):
        raise TokengraftError(f"There is no question in {', '.join(sources)}. {_REMEDY}")
    return found


def read_questions(source: str | None, reading: ReadOptions) -> list[Question]:
    return questions_in(listing([source], reading).files, [source]) if source else []
