"""What makes a function a stage of a run: a Prefect task with a cache key, a name and a timing."""

import hashlib
import inspect
import json
import re
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, Concatenate, Generic, ParamSpec, TypeVar, get_type_hints

from prefect import Task
from prefect.filesystems import RemoteFileSystem
from pydantic import TypeAdapter
from pydantic_core import to_jsonable_python

from tokengraft.output.pruning import in_use
from tokengraft.stages.libraries import library_versions
from tokengraft.storage.locations import S3_OPTIONS, accessing, is_s3
from tokengraft.storage.store import Artifact, Store
from tokengraft.tasks.records import artifacts_in, is_intact
from tokengraft.tasks.retrying import RETRY_DELAYS, may_pass, patiently

P = ParamSpec("P")
R = TypeVar("R")

RESULT_FORMAT = 1


@dataclass
class Run:
    """What the stages of one flow run share. `stages` is the flat list that `--json` prints."""

    store: Store
    result_storage: Any
    stages: list[dict[str, Any]] = field(default_factory=list)
    used: set[str] = field(default_factory=set)  # files in the store, so that a version can name what it needs

    def record(self, name: str, label: str, *, cached: bool, started: float) -> None:
        seconds = round(time.monotonic() - started, 3)
        self.stages.append({"name": name, "cached": cached, "seconds": seconds, "label": label})


_run: ContextVar[Run] = ContextVar("run")
_label: ContextVar[str] = ContextVar("label", default="")
current_run = _run.get


@contextmanager
def running(store: Store) -> Iterator[Run]:
    """Stages called in this block keep their results in `store`, which is not pruned meanwhile."""
    storage: Any = Path(store.results)
    if is_s3(store.location):
        # Prefect takes remote storage only as a saved block. Credentials stay in the AWS_* variables.
        storage = RemoteFileSystem(basepath=store.results, settings=S3_OPTIONS)
        name = f"tokengraft-{hashlib.sha256(store.results.encode()).hexdigest()[:16]}"
        storage.save(name, overwrite=True, _sync=True)
    token = _run.set(Run(store, storage))
    try:
        with ExitStack() as stack:
            patiently(lambda: stack.enter_context(in_use(store)))
            yield _run.get()
    finally:
        _run.reset(token)


@contextmanager
def labelled(label: str) -> Iterator[None]:
    """Name the task runs in this block after a base or a shard. A label is no part of a cache key."""
    token = _label.set(label)
    try:
        yield
    finally:
        _label.reset(token)


def _as_task(function: Callable[..., Any], name: str, **options: Any) -> Task[..., Any]:
    return Task(
        function,
        name=name,
        # Prefect fills in braces in a run's name.
        task_run_name=re.sub("[{}]", "", f"{name} {_label.get()}".strip()),
        retries=len(RETRY_DELAYS),
        retry_delay_seconds=RETRY_DELAYS,
        **options,
    )


class Stage(Generic[P, R]):
    """A function of a store and JSON inputs, run as a Prefect task and cached by name, version and inputs.

    Call it without the store. Raise `version` with any change to what the stage returns or writes.
    """

    def __init__(self, function: Callable[Concatenate[Store, P], R], name: str, version: int) -> None:
        self.function, self.name, self.version = function, name, version

    @cached_property
    def _returns(self) -> TypeAdapter[R]:
        return TypeAdapter(get_type_hints(self.function)["return"])

    def key(self, *args: P.args, **kwargs: P.kwargs) -> str:
        inputs = inspect.signature(self.function).bind(None, *args, **kwargs)
        inputs.apply_defaults()
        identity = [self.version, library_versions(), to_jsonable_python(list(inputs.arguments.values()))]
        return f"{self.name}-{hashlib.sha256(json.dumps(identity, sort_keys=True).encode()).hexdigest()}"

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        return self.start(None, *args, **kwargs)()

    def start(self, runner: Any, /, *args: P.args, **kwargs: P.kwargs) -> Callable[[], R]:
        """Hand the task to a Prefect task runner (or with None, run it here), and return what waits for its result."""
        run, label, started = current_run(), _label.get(), time.monotonic()
        store, function, key = run.store, self.function, self.key(*args, **kwargs)

        def compute() -> dict[str, Any]:
            value = to_jsonable_python(function(store, *args, **kwargs))
            return store.put(json.dumps({"format": RESULT_FORMAT, "key": key, "value": value}).encode()).model_dump()

        hit = patiently(lambda: is_intact(store, key))
        task = _as_task(
            compute,
            self.name,
            description=function.__doc__,
            cache_key_fn=lambda *_: key,
            refresh_cache=not hit,
            # A hit fails only in Prefect's own read: the store has gone away, or another run is rewriting the record.
            retry_condition_fn=None if hit else may_pass,
            persist_result=True,
            result_storage=run.result_storage,
            result_serializer="json",
        )
        future = runner.submit(task, parameters={}) if runner else None

        def result() -> R:
            if future:
                future.wait()
            state = future.state if future else task(return_state=True)
            with accessing(store.location) if hit else nullcontext():
                pointer = Artifact(**(future or state).result())
            value = json.loads(patiently(lambda: store.read(pointer)))["value"]
            run.record(self.name, label, cached=state.name == "Cached", started=started)
            run.used.update([f"{store.results}/{key}", *map(store.url, [pointer, *artifacts_in(value)])])
            return self._returns.validate_python(value)

        return result


def stage(name: str, version: int = 1) -> Callable[[Callable[Concatenate[Store, P], R]], Stage[P, R]]:
    return lambda function: Stage(function, name, version)


def uncached(name: str) -> Callable[[Callable[Concatenate[Store, P], R]], Callable[P, R]]:
    """A task that runs every time, because it looks at the world or changes it. Call it without the store."""

    def decorate(function: Callable[Concatenate[Store, P], R]) -> Callable[P, R]:
        def call(*args: P.args, **kwargs: P.kwargs) -> R:
            store, results = current_run().store, []
            # The value goes round Prefect, which would walk through all of it in search of futures.
            options = {"persist_result": False, "retry_condition_fn": may_pass}
            _as_task(lambda: results.append(function(store, *args, **kwargs)), name, **options)()
            return results[-1]

        return call

    return decorate
