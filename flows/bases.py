"""Several bases in one run: side by side, each in a subfolder, and none lost when another fails."""

import hashlib
from collections import Counter
from dataclasses import dataclass, field
from typing import Any

from prefect import Task, get_run_logger

from tokengraft.adapt.settings import Settings
from tokengraft.errors import BasesFailedError, TokengraftError
from tokengraft.flows.session import Future, last_result
from tokengraft.report.models import Report
from tokengraft.storage import hub
from tokengraft.storage.locations import absolute
from tokengraft.tasks.artifacts import post_comparison
from tokengraft.vocab.names import short_name


def base_names(locations: list[str]) -> dict[str, str]:
    """A folder name for each base. Where two would share one, a digest of its location tells each apart."""
    full = {(one if hub.looks_like_id(one) else absolute(one)): one for one in locations}
    uses = Counter(short_name(location).casefold() for location in full)
    return {
        given: short_name(location)
        + (f"-{hashlib.sha256(location.encode()).hexdigest()[:8]}" if uses[short_name(location).casefold()] > 1 else "")
        for location, given in full.items()
    }


@dataclass
class Branch:
    """One base's part of the graph. `branch[task]` is the future of that task's last submission."""

    location: str
    name: str
    output: str
    futures: dict[Task[..., Any], Future] = field(default_factory=dict)

    def submit(self, task: Task[..., Any], *args: Any, **options: Any) -> Future:
        self.futures[task] = task.submit(*args, **options)
        return self.futures[task]

    def __getitem__(self, task: Task[..., Any]) -> Future:
        return self.futures[task]


class Bases:
    def __init__(self, settings: Settings) -> None:
        self.names = base_names(settings.original)
        self.several = len(self.names) > 1
        root = settings.output.rstrip("/")
        self.alive = [
            Branch(location, name, f"{root}/{name}" if self.several else settings.output)
            for location, name in self.names.items()
        ]
        self.failures: dict[str, str] = {}

    def wait(self) -> None:
        """Wait for all that was submitted, and drop the branches that failed. A lone base's error passes through."""
        for branch in self.alive:
            try:
                last_result(*branch.futures.values())
            except Exception as error:
                if not self.several:
                    raise
                expected = isinstance(error, TokengraftError)
                get_run_logger().error("%s failed: %s", branch.name, error, exc_info=not expected)
                self.failures[branch.name] = str(error) if expected else repr(error)
        self.alive = [branch for branch in self.alive if branch.name not in self.failures]
        if not self.alive:
            self.raise_failures()

    def post_comparison(self, reports: list[dict[str, Any]]) -> None:
        if self.several and (reports or self.failures):
            post_comparison([Report(**report) for report in reports], self.failures)

    def raise_failures(self, result: Any = None) -> None:
        if self.failures:
            listed = "".join(f"\n  {name}: {cause}" for name, cause in sorted(self.failures.items()))
            error = BasesFailedError(f"{len(self.failures)} of {len(self.names)} bases failed.{listed}")
            error.result = result
            raise error
