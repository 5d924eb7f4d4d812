"""Work spread over the cores. Threads suit a script with no `__main__` guard, and Arrow releases the GIL."""

import ctypes
import os
import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextvars import copy_context
from typing import TypeVar

import pyarrow as pa

T = TypeVar("T")
R = TypeVar("R")


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def in_parallel(work: Callable[[T], R], items: Iterable[T], workers: int | None = None) -> Iterator[R]:
    """Like `map`. It takes items only as workers come free, so that memory stays bounded."""
    workers = workers or cores()
    if workers == 1:
        yield from map(work, items)
        return
    running: deque[Future[R]] = deque()
    with ThreadPoolExecutor(workers) as pool:
        for item in items:
            running.append(pool.submit(copy_context().run, work, item))
            if len(running) > 2 * workers:
                yield running.popleft().result()
        while running:
            yield running.popleft().result()


def for_each(work: Callable[[T], object], items: Iterable[T], workers: int | None = None) -> None:
    """In any order, so that one slow item leaves no other worker idle."""
    workers = workers or cores()
    running: set[Future[object]] = set()
    with ThreadPoolExecutor(workers) as pool:
        for item in items:
            running.add(pool.submit(copy_context().run, work, item))
            if len(running) > 2 * workers:
                done, running = wait(running, return_when=FIRST_COMPLETED)
                for future in done:
                    future.result()
        for future in running:
            future.result()


def release_memory() -> None:
    """Arrow and glibc keep what a thread frees for that thread, and the next stage may run on another."""
    pa.default_memory_pool().release_unused()
    if sys.platform == "linux" and (trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
        trim(0)
