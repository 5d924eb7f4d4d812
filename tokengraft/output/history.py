"""The versions of a retrained tokenizer, in a folder or on S3.

    history/000001.json ...  an append-only log: each entry says what was last looked at, and which version is latest
    versions/1/ ...          finished folders, never changed
    latest                   a link to one of them (on S3, a copy)

A version is written as a draft, and exists from the moment its entry does. Only one writer can create an entry, so
overlapping runs build their versions without a lock. `settle` makes the folders agree with the log.
"""

import json
import re
import uuid
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path, PurePosixPath
from typing import Any

from pydantic import BaseModel

from tokengraft.errors import TokengraftError
from tokengraft.output.aside import copy_files, keep_a_copy
from tokengraft.output.earlier import Earlier
from tokengraft.output.in_place import install
from tokengraft.output.ownership import LOCK, REPORT, differing, foreign_names, read_report
from tokengraft.storage import folders
from tokengraft.storage.folders import locked
from tokengraft.storage.locations import absolute, accessing, filesystem, is_s3
from tokengraft.storage.store import digest_at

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


class History:
    """The log as it stood when this object was made. Writing fails, and returns False, if it has grown since."""

    def __init__(self, location: str) -> None:
        self.location = absolute(location)
        # In this order, so that another run's first version is not mistaken for a stranger's files.
        self._others = any(name != "history" and name[0] != "." for name in foreign_names(self.location))
        self.entries = read_log(self.location)
        self.notes: list[str] = []  # on what was kept of the user's files in `latest`

    @property
    def versions(self) -> list[Version]:
        return [entry.version for entry in self.entries if entry.version]

    @property
    def latest(self) -> Version | None:
        return self.versions[self.entries[-1].latest - 1] if self.entries else None

    def folder(self, version: Version) -> str:
        return f"{self.location}/versions/{version.number}"

    def require_versions(self) -> None:
        if not self.entries:
            raise TokengraftError(
                f"{self.location} holds no versions. Give a retraining's output, or one base's subfolder of it."
            )

    def require_ours(self) -> None:
        if self._others and not self.entries:
            raise TokengraftError(
                f"{self.location} is not empty and holds no versions. Retrain into a new or empty folder."
            )

    def require_intact(self, version: Version) -> None:
        if changed := differing(self.folder(version), version.files):
            raise TokengraftError(
                f"{self.folder(version)}/{changed[0]} is missing or was changed. "
                "Restore it, or roll back to another version with `tokenizer versions`."
            )

    def new_draft(self) -> str:
        """A place of this writer's own for the next version's files. It is named after the entry that it aims at."""
        return f"{self.location}/.drafts/{len(self.entries) + 1}-{uuid.uuid4().hex}/files"

    def propose(
        self,
        fertility: float,
        previous_fertility: float | None,
        changed_ids: int | None,
        *,
        worse: bool,
        reason: str = "",
    ) -> Version:
        """The next version, which is to be the latest unless it is worse."""
        return Version(
            number=len(self.versions) + 1,
            created=now(),
            previous=self.latest and self.latest.number,
            promoted=not worse,
            reason=reason,
            fertility=fertility,
            previous_fertility=previous_fertility,
            changed_ids=changed_ids,
        )

    def add(self, version: Version, draft: str, fingerprint: str, content: str) -> bool:
        """Make a published draft that version."""
        report, digest = read_report(draft), digest_at(f"{draft}/{REPORT}")
        if not report or not digest:  # cleared away by the run that took this entry
            return False
        version = version.model_copy(update={"files": report["files"] | {REPORT: digest}})
        latest, name = version.number if version.promoted else version.previous, PurePosixPath(draft).parent.name
        return self._append(latest=latest, fingerprint=fingerprint, content=content, version=version, draft=name)

    def note(self, fingerprint: str) -> bool:
        """Record that files which were touched or uploaded again hold the same text."""
        last = self.entries[-1]
        return self._append(latest=last.latest, fingerprint=fingerprint, content=last.content)

    def roll_back(self, number: int | None = None) -> Version:
        """Point `latest` at any version; by default, at the one that it replaced."""
        self.require_versions()
        self.settle(link=False)
        assert self.latest
        number = self.latest.previous if number is None else number
        if number is None:
            raise TokengraftError(f"Version {self.latest.number} replaced no other. Name the version to use.")
        if not 1 <= number <= len(self.versions):
            raise TokengraftError(f"There is no version {number}. Choose from 1 to {len(self.versions)}.")
        self.require_intact(version := self.versions[number - 1])
        last = self.entries[-1]
        # The fingerprint stays, so the next idle tick does not undo this.
        if number != last.latest and not self._append(
            latest=number, fingerprint=last.fingerprint, content=last.content
        ):
            raise TokengraftError("A run has just changed the history. List the versions, and try again.")
        self.settle()
        return version

    def _append(self, **fields: Any) -> bool:
        entry = Entry(time=now(), **fields)
        created = write_entry(self.location, len(self.entries) + 1, entry)
        if created:
            self.entries.append(entry)
        return created

    def is_current(self) -> bool:
        return not has_entry(self.location, len(self.entries) + 1)

    def settle(self, link: bool = True) -> None:
        """Finish whatever any run has recorded and not yet put in place. Runs may do this at the same time."""
        for name in folders.names(f"{self.location}/.drafts"):
            if (aim := re.fullmatch(r"(\d+)-[0-9a-f]{32}", name)) and int(aim[1]) <= len(self.entries):
                entry, draft = self.entries[int(aim[1]) - 1], f"{self.location}/.drafts/{name}"
                if entry.version and entry.draft == name:
                    self._put_in_place(f"{draft}/files", entry.version)
                with suppress(TokengraftError):  # a run that lost may still be writing here
                    folders.remove(draft)
        while link and self.latest:
            latest = f"{self.location}/latest"
            if not is_s3(latest):
                folders.link(latest, f"versions/{self.latest.number}")
            elif differing(latest, self.latest.files):
                self._copy_to(latest, self.latest)
            if self.is_current():
                return
            # Another run may have linked a newer version before this one linked an older.
            self.entries = read_log(self.location)
            self.settle(link=False)

    def _copy_to(self, latest: str, version: Version) -> None:
        self.require_intact(version)
        with locked(f"{self.location}/{LOCK}"), accessing(latest):
            earlier = Earlier(latest, version.files)
            # The run that held the lock may have done it, or all that differs is the user's edits.
            if set(differing(latest, version.files)) - earlier.carried:
                if earlier.left_behind:  # all else is in a version too
                    self.notes += earlier.notes(latest, keep_a_copy(latest))
                install(self.folder(version), latest, earlier)

    def _put_in_place(self, draft: str, version: Version) -> None:
        """Another run may be doing the same, and may remove the draft as soon as it is done."""
        (fs, origin), (_, root) = filesystem(draft), filesystem(folder := self.folder(version))
        try:
            with accessing(folder, "write"):
                if not is_s3(folder):
                    Path(root).parent.mkdir(exist_ok=True)
                    Path(origin).rename(root)
                elif not fs.exists(f"{root}/{REPORT}"):
                    copy_files(draft, folder, version.files)
        except TokengraftError:
            if differing(folder, version.files):
                raise
