"""A trimming's part of `report.json`."""

from pydantic import Field

from tokengraft.measure.models import Record


class SizePoint(Record):
    """One size of vocabulary, on the measured text."""

    size: int
    tokens: int
    fertility: float
    same_lines: int  # those that split into the base's pieces
    unknown_tokens: int
    tokenizer_bytes: int | None = None  # for the other sizes


class TrimCost(Record):
    text: str  # what it was measured on
    name: str = ""  # of the source, if it is one
    lines: int
    words: int
    before: SizePoint
    after: SizePoint
    other_sizes: list[SizePoint]
    sources: list["TrimCost"] = Field([])  # where there are several


class Bytes(Record):
    before: int
    after: int


class Trimming(Record):
    base_size: int
    least_size: int  # the smallest --vocab-size that is accepted
    scripts: list[str]  # in which nothing becomes unreadable
    whole_scripts: list[str]  # in which any text splits as before
    tokenizer_bytes: Bytes
    weight_bytes: Bytes | None  # known from the base's headers even where the weights were not written
    sliced: list[str]  # the tensors, if the weights were written
    rows: int
    row_bytes: int = 0  # what each further id adds to the weights
    cost: TrimCost | None
