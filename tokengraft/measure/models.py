"""What an evaluation finds, as `report.json` holds it."""

from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, SerializerFunctionWrapHandler, model_serializer


class Record(BaseModel):
    """Writes the keys that it was given, known to this release or not, so a stored report is written back unchanged."""

    model_config = ConfigDict(extra="allow")

    @model_serializer(mode="wrap")
    def _given(self, dump: SerializerFunctionWrapHandler) -> dict[str, Any]:
        return {key: value for key, value in dump(self).items() if key in self.model_fields_set}


class Metrics(Record):
    """Special tokens are not added, and the rates are shares of the tokens."""

    fertility: float  # tokens per whitespace-separated word
    characters_per_token: float
    unknown_rate: float
    byte_fallback_rate: float
    tokens: int
    words: int
    characters: int
    lines: int


class CurvePoint(Record):
    slots: int
    fertility: float


class Cost(Record):
    """One language's tokens before and after."""

    language: str
    script: str
    role: str  # whether the script is replaced, a target or kept
    text: str  # what it was measured on
    lines: int
    lines_changed: int
    before: int
    after: int


class Segment(Record):
    """A token's text, or that of several tokens which share a character."""

    text: str
    tokens: int
    kind: Literal["piece", "new", "bytes", "unknown"]


class Sample(Record):
    direction: Literal["ltr", "rtl"]
    before: list[Segment] | None = None
    after: list[Segment]


class Evaluation(Record):
    """A build has only `after`. Without a test text, an adaptation has only costs and samples."""

    before: Metrics | None = None
    after: Metrics | None = None
    curve: list[CurvePoint] = []
    costs: list[Cost] = []
    samples: list[Sample] = []
    text: str | None = None  # "test text" or "held-out text"
