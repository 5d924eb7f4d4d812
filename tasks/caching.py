"""The options that every task shares: Prefect's retries, and for most, its cache."""

import hashlib
import json
import math
from collections.abc import Callable
from functools import wraps
from time import sleep
from typing import Any, ParamSpec, TypeVar, get_type_hints

from prefect import Task
from prefect.cache_policies import NO_CACHE, CachePolicy
from prefect.client.schemas.objects import TaskRun
from prefect.context import TaskRunContext
from prefect.states import State
from pydantic import TypeAdapter
from pydantic_core import to_jsonable_python

from tokengraft.errors import OUT_OF_MEMORY, NetworkError, TokengraftError
from tokengraft.progress import working
from tokengraft.settings.forms import in_users_terms
from tokengraft.storage.store import library_versions
from tokengraft.tasks.run import RESULT_TYPES, StageSerializer, StoreResults, current_run

P = ParamSpec("P")
R = TypeVar("R")
RETRY_DELAYS = [1.0, 3.0, 8.0]
LONGEST_WAIT = 300  # seconds; the hub's rate limits last that long


def _should_retry(_task: Any, _task_run: Any, state: State[Any]) -> bool:
    """Only a network fault may pass. Prefect's delays are fixed, so a server's Retry-After is waited out here."""
    if not isinstance(error := state.data, NetworkError) or (error.retry_after or 0) > LONGEST_WAIT:
        return False
    if seconds := math.ceil(error.retry_after or 0):
        with working("Waiting, as the server asked", seconds) as advance:
            for _ in range(seconds):
                sleep(1)
                advance(1)
    return True


def _with_clear_errors(function: Callable[P, R]) -> Callable[P, R]:
    @wraps(function)
    def call(*args: P.args, **kwargs: P.kwargs) -> R:
        try:
            return function(*args, **kwargs)
        except MemoryError as error:
            raise TokengraftError(in_users_terms(OUT_OF_MEMORY)) from error
        except TokengraftError as error:
            error.args = (in_users_terms(str(error)),)
            raise

    return call


def _task(function: Callable[P, R], name: str, label: str, **options: Any) -> Task[P, R]:
    return Task(
        _with_clear_errors(function),
        name=name,
        task_run_name=f"{name} {label}".strip(),
        retries=len(RETRY_DELAYS),
        retry_delay_seconds=RETRY_DELAYS,
        retry_condition_fn=_should_retry,
        **options,
    )


def uncached(function: Callable[P, R], name: str, label: str = "") -> Task[P, R]:
    """A task that runs every time, because it looks at the world or changes it."""
    return _task(function, name, label, cache_policy=NO_CACHE, persist_result=False)


def record_stage(task: Task[..., Any], task_run: TaskRun, state: State[Any]) -> None:
    if (run := current_run.get(None)) and task_run.start_time:  # there is no run on a Dask worker
        run.record_result(task.name, task_run.name.removeprefix(task.name).strip(), task_run.start_time, state)


def cached(
    function: Callable[P, R], name: str, label: str = "", *, version: int = 1, key: Callable[..., dict[str, Any]] = dict
) -> Task[P, R]:
    """A task that is cached by its version, the libraries' versions and every parameter but the store.

    Raise `version` with any change to what the stage returns or writes. `key` is given the parameters, and may replace
    some by the part that decides the result. `label`, a template over the parameters, only names a task run.
    """
    stage = function.__name__
    RESULT_TYPES[stage] = TypeAdapter(get_type_hints(function)["return"])

    def cache_key(context: TaskRunContext, parameters: dict[str, Any]) -> str | None:
        if not isinstance(context.result_store.result_storage, StoreResults):
            return None  # outside `caching_in`, nothing would check a hit's files
        inputs = to_jsonable_python(parameters | key(**parameters) | {"store": None})
        identity = json.dumps([stage, version, library_versions(), inputs], sort_keys=True)
        return f"{name}-{hashlib.sha256(identity.encode()).hexdigest()}"

    return _task(
        function,
        name,
        label,
        cache_policy=CachePolicy.from_cache_key_fn(cache_key),
        persist_result=True,
        result_serializer=StageSerializer(stage=stage),
        on_completion=[record_stage],
    )
