"""Progress of long work. The library reports it; the CLI and the flows decide how it is shown."""

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from contextvars import ContextVar
from typing import Any

Advance = Callable[[float], None]
Display = Callable[[str, float | None], AbstractContextManager[Advance]]
CurveDisplay = Callable[[str, Sequence[Any]], None]  # what is measured, and the points so far

_curve_displays: ContextVar[tuple[CurveDisplay, ...]] = ContextVar("curve_displays", default=())
_displays: ContextVar[tuple[Display, ...]] = ContextVar("displays", default=())
_stop: ContextVar[threading.Event | None] = ContextVar("stop", default=None)


class Stopped(BaseException):
    """The run was cancelled while this thread was working."""


@contextmanager
def showing(display: Display) -> Iterator[None]:
    token = _displays.set((*_displays.get(), display))
    try:
        yield
    finally:
        _displays.reset(token)


@contextmanager
def showing_curves(display: CurveDisplay) -> Iterator[None]:
    token = _curve_displays.set((*_curve_displays.get(), display))
    try:
        yield
    finally:
        _curve_displays.reset(token)


def show_curve(measure: str, points: Sequence[Any]) -> None:
    """Announce a training's latest point, with those before it."""
    for display in _curve_displays.get():
        display(measure, points)


@contextmanager
def stoppable() -> Iterator[None]:
    """Signals reach the main thread only. When it leaves this block, other threads stop at their next step."""
    stop = threading.Event()
    token = _stop.set(stop)
    try:
        yield
    finally:
        stop.set()
        _stop.reset(token)


@contextmanager
def working(label: str, total: float | None = None) -> Iterator[Advance]:
    """Announce a piece of work, and yield a function to call with each amount done (0 is fine)."""
    with ExitStack() as stack:
        advances = [stack.enter_context(display(label, total)) for display in _displays.get()]
        stop = _stop.get()

        def advance(amount: float) -> None:
            if stop and stop.is_set():
                raise Stopped
            for show in advances:
                show(amount)

        advance(0)
        yield advance
