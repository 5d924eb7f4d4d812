"""Running a flow from the CLI or from Python: on the configured Prefect server, or else a temporary one.

Prefect is imported only inside functions, so that `warm_up` can run before it.
"""

import json
import logging
import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

from tokengraft.errors import NetworkError, TokengraftError
from tokengraft.flows.temporary_server import TemporaryServer
from tokengraft.progress import working

R = TypeVar("R")

_lock = threading.RLock()
_server: TemporaryServer | None = None


def _temporary_server() -> TemporaryServer:
    global _server
    with _lock:
        if _server is None or _server.process.poll() is not None:
            _server = TemporaryServer()
        return _server


def warm_up() -> None:
    """Call this before importing a flow, and a temporary server starts while Prefect is being imported."""
    if not os.environ.get("PREFECT_API_URL"):
        _temporary_server()


def bypass_proxy() -> None:
    """Keep a company proxy, which cannot reach this machine's loopback, out of the way of a local server."""
    exempt = os.environ.get("no_proxy") or os.environ.get("NO_PROXY", "")
    if exempt != "*" and "127.0.0.1" not in exempt.split(","):
        os.environ["NO_PROXY"] = os.environ["no_proxy"] = f"{exempt},127.0.0.1".lstrip(",")


@contextmanager
def quietly() -> Iterator[None]:
    """Keep Prefect's logs off the terminal, unless PREFECT_DEBUG_MODE is set. They still reach the server."""
    from prefect.logging.configuration import ensure_logging_setup
    from prefect.settings import get_current_settings

    def not_prefect(record: logging.LogRecord) -> bool:
        return not record.name.startswith("prefect") or get_current_settings().debug_mode

    ensure_logging_setup()
    # This one reports on its queue while the interpreter exits.
    logging.getLogger("EventsWorker").setLevel(logging.ERROR)
    handlers = logging.getLogger().handlers + logging.getLogger("prefect._internal").handlers
    consoles = [one for one in handlers if not isinstance(one, logging.FileHandler)]
    for handler in consoles:
        handler.addFilter(not_prefect)
    try:
        yield
    finally:
        for handler in consoles:
            handler.removeFilter(not_prefect)


def check_server() -> None:
    """Find out, in the user's terms, whether the configured server can be used."""
    from prefect.client.orchestration import get_client

    try:
        with get_client(sync_client=True) as client:
            client.hello().raise_for_status()
    except Exception as error:
        status = getattr(getattr(error, "response", None), "status_code", None)
        if status in (401, 403):
            raise TokengraftError(
                "The Prefect server refused access. Set PREFECT_API_AUTH_STRING or PREFECT_API_KEY."
            ) from error
        raise NetworkError(
            "Cannot reach a Prefect server at PREFECT_API_URL, which ends in /api. Start it, or change that setting."
        ) from error


def require_sendable(parameters: Any) -> None:
    from prefect.settings import get_current_settings
    from pydantic_core import to_jsonable_python

    size = len(json.dumps(to_jsonable_python(parameters), separators=(",", ":"))) + 16
    if 0 < (limit := get_current_settings().server.api.max_parameter_size) < size:
        raise TokengraftError(
            f"The settings take {size // 1024:,} KB, and Prefect accepts {limit // 1024:,} KB. "
            "In place of a long list of files, give their folder, or a glob in quotes."
        )


def run_flow(flow: Callable[..., R], **parameters: Any) -> R:
    """Run a flow to its end. Inside a flow of the user's own it is a subflow, on that flow's server."""
    from prefect import settings
    from prefect.context import FlowRunContext, TaskRunContext
    from prefect.exceptions import Abort

    require_sendable(parameters)
    nested = FlowRunContext.get() or TaskRunContext.get()
    configured = nested or settings.get_current_settings().api.url
    updates: dict[Any, Any] = {}
    with working("Starting Prefect"), _lock:
        if not configured:
            bypass_proxy()
            updates[settings.PREFECT_API_URL] = _temporary_server().url
            updates[settings.PREFECT_LOGGING_TO_API_ENABLED] = False  # nobody can read them there
        elif _server and _server.is_unused:
            _server.stop()  # warmed up in vain: a profile names a server
    if nested:
        return flow(**parameters)
    with settings.temporary_settings(updates), quietly():
        if configured:
            check_server()
        try:
            return flow(**parameters)
        except Abort as error:
            raise TokengraftError("The run was cancelled.") from error
