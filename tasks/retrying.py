"""Trying again after a fault that may pass, and after no other."""

import time
from collections.abc import Callable
from typing import Any, TypeVar

from prefect.states import State

from tokengraft.errors import NetworkError

R = TypeVar("R")

RETRY_DELAYS = [1.0, 3.0, 8.0]


def may_pass(_task: Any, _task_run: Any, state: State[Any]) -> bool:
    return isinstance(state.data, NetworkError)


def patiently(action: Callable[[], R]) -> R:
    """Retry a look at the store outside a task as Prefect retries a task."""
    for delay in RETRY_DELAYS:
        try:
            return action()
        except NetworkError:
            time.sleep(delay)
    return action()
