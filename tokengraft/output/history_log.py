"""The log of a retrained tokenizer: OUTPUT/history/000001.json and so on, each written once and by one writer."""

import json
import re
from datetime import UTC, datetime

from pydantic import BaseModel

from tokengraft.errors import TokengraftError
from tokengraft.storage import folders
from tokengraft.storage.locations import accessing, filesystem

HISTORY_FORMAT = 1


class Version(BaseModel):
    number: int
    created: str
    previous: int | None  # the version whose ids it kept, and which it was scored against
    promoted: bool
    fertility: float
    previous_fertility: float | None
    changed_ids: int | None
    reason: str = ""  # what decided against the previous version, such as "fertility 2.310 -> 2.294"
    files: dict[str, str] = {}  # name -> SHA-256

    def in_brief(self) -> str:
        """Stays true when later versions are added."""
        brief = f"version {self.number} {'promoted' if self.promoted else 'worse'}"
        return f"{brief}, {self.reason}" if self.reason else brief

    def describe(self) -> str:
        """For the run that has just written it."""
        if self.previous is None:
            return f"Version {self.number} is the latest, with fertility {self.fertility:.4f}."
        if not self.promoted:
            return (
                f"Version {self.number} is worse than version {self.previous}, which stays the latest: {self.reason}."
            )
        return (
            f"Version {self.number} is the latest. Against version {self.previous}: {self.reason}, "
            f"and {self.changed_ids:,} ids changed."
        )


class Entry(BaseModel):
    format: int = HISTORY_FORMAT
    time: str
    latest: int
    fingerprint: str  # of the inputs as they are listed: names, sizes, times
    content: str  # of the inputs as they were read
    version: Version | None = None
    draft: str | None = None


def now() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")


def _location(output: str, number: int) -> str:
    return f"{output}/history/{number:06}.json"


def read_log(output: str) -> list[Entry]:
    numbers = [int(name[:6]) for name in folders.names(f"{output}/history") if re.fullmatch(r"\d{6}\.json", name)]
    paths = [filesystem(_location(output, number + 1))[1] for number in range(max(numbers, default=0))]
    with accessing(output):
        contents = filesystem(output)[0].cat_ranges(paths, 0, None, on_error="return")
        return [_parse(path, content) for path, content in zip(paths, contents, strict=True)]


def _parse(path: str, content: bytes | Exception) -> Entry:
    try:
        if isinstance(content, Exception):
            raise content
        fields = json.loads(content)
        if fields["format"] > HISTORY_FORMAT:
            raise TokengraftError(f"{path} was written by a newer tokengraft. Upgrade to use it.")
        return Entry(**fields)
    except (FileNotFoundError, ValueError, LookupError, TypeError):
        raise TokengraftError(
            f"{path} is missing or damaged. Restore it, or retrain into a new output folder."
        ) from None


def write_entry(output: str, number: int, entry: Entry) -> bool:
    """False if another writer took this number first."""
    return folders.create(_location(output, number), entry.model_dump_json(indent=2).encode())


def has_entry(output: str, number: int) -> bool:
    fs, path = filesystem(_location(output, number))
    with accessing(output):
        return bool(fs.exists(path))
