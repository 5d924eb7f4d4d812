"""What the tasks of one flow run share: the store, and a list of the stages that have run."""

import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any

import httpx
from prefect.context import FlowRunContext
from prefect.results import ResultStore
from prefect.states import State

from tokengraft.errors import TokengraftError
from tokengraft.storage.store import Store
from tokengraft.tasks.results import StoreResults, artifacts_in


@dataclass
class Run:
    store: Store
    stages: list[dict[str, Any]] = field(default_factory=list)  # what `--json` prints
    used: list[str] = field(default_factory=list)  # files in the store, so that a version can name what it needs

    def record(self, name: str, label: str, started: datetime, *, cached: bool) -> None:
        seconds = round((datetime.now(UTC) - started).total_seconds(), 3)
        self.stages.append({"name": name, "cached": cached, "seconds": seconds, "label": label})

    def record_result(self, name: str, label: str, started: datetime, state: State[Any]) -> None:
        result: Any = state.data
        self.record(name, label, started, cached=state.name == "Cached")
        files = artifacts_in(json.loads(result.serialize_result()))
        self.used.extend([f"{self.store.results}/{result.metadata.storage_key}", *map(self.store.url, files)])


current_run: ContextVar[Run] = ContextVar("run")


@contextmanager
def caching_in(store: Store) -> Iterator[Run]:
    """Inside a flow, the tasks submitted in this block keep their results in `store`."""
    context = FlowRunContext.get()
    assert context, "tasks are cached only inside a flow"
    # A flow's result storage is fixed before its parameters are known, and the store is one of them.
    results = ResultStore(result_storage=StoreResults(location=store.location))
    token = current_run.set(Run(store))
    try:
        with context.model_copy(update={"result_store": results}):
            yield current_run.get()
    finally:
        current_run.reset(token)


def is_cancelled() -> bool:
    """A run can be marked Cancelled before its process gets a signal, or without one."""
    context: Any = FlowRunContext.get()
    with suppress(httpx.HTTPError):  # a server that is away cancels nothing
        state = context and context.flow_run and context.client.read_flow_run(context.flow_run.id).state
        return bool(state) and (state.is_cancelled() or state.is_cancelling())
    return False


def require_not_cancelled() -> None:
    if is_cancelled():
        raise TokengraftError("The run was cancelled, so nothing was written.")
