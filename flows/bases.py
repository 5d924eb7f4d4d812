"""Several bases in one run: side by side, each in a subfolder, and none lost when another fails."""

import hashlib
import os
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from typing import Any, TypeVar

from prefect import get_run_logger

from tokengraft.errors import TokengraftError
from tokengraft.settings import Settings
from tokengraft.stages.adaptation import short_name
from tokengraft.storage import hub
from tokengraft.storage.locations import absolute
from tokengraft.tasks.caching import labelled

R = TypeVar("R")


class BasesFailedError(TokengraftError):
    """Some bases failed. `result` is what the run would have returned, with the others' reports."""

    result: Any = None


def base_names(locations: list[str]) -> dict[str, str]:
    """A folder name for each base. Where two would share one, a digest of its location tells each apart."""
    full = {(one if hub.looks_like_id(one) else absolute(one)): one for one in locations}
    uses = Counter(short_name(location).casefold() for location in full)
    return {
        given: short_name(location)
        + (f"-{hashlib.sha256(location.encode()).hexdigest()[:8]}" if uses[short_name(location).casefold()] > 1 else "")
        for location, given in full.items()
    }


class Bases:
    def __init__(self, settings: Settings) -> None:
        self.names = base_names(settings.original)
        self.several = len(self.names) > 1
        root = settings.output.rstrip("/")
        self.outputs = {
            base: f"{root}/{name}" if self.several else settings.output for base, name in self.names.items()
        }
        self.failures: dict[str, str] = {}

    def each(self, work: Callable[[str, str], R]) -> dict[str, R]:
        """`work(base, output)` for each base that has not failed yet. With one base, its error passes through."""

        def attempt(base: str) -> dict[str, R]:
            try:
                with labelled(self.names[base]):
                    return {base: work(base, self.outputs[base])}
            except Exception as error:
                if not self.several:
                    raise
                expected = isinstance(error, TokengraftError)
                get_run_logger().error("%s failed: %s", self.names[base], error, exc_info=not expected)
                self.failures[self.names[base]] = str(error) if expected else repr(error)
                return {}

        waiting = [base for base, name in self.names.items() if name not in self.failures]
        if not self.several:
            return attempt(waiting[0])
        pool = ThreadPoolExecutor(max(2, os.cpu_count() or 1))
        try:
            futures = [pool.submit(copy_context().run, attempt, base) for base in waiting]
            results = {base: result for future in futures for base, result in future.result().items()}
        finally:
            pool.shutdown(wait=False, cancel_futures=True)  # a cancelled run must not wait for its threads
        if not results:
            self.raise_failures()
        return results

    def raise_failures(self, result: Any = None) -> None:
        if self.failures:
            listed = "".join(f"\n  {name}: {cause}" for name, cause in sorted(self.failures.items()))
            error = BasesFailedError(f"{len(self.failures)} of {len(self.names)} bases failed.{listed}")
            error.result = result
            raise error
