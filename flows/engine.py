"""Running a flow from the CLI or from Python: on the configured Prefect server, or else a temporary one."""

import logging
from collections.abc import Callable
from typing import Any, TypeVar

from prefect import settings as prefect_settings
from prefect.settings import get_current_settings, temporary_settings

from tokengraft.errors import NetworkError, TokengraftError
from tokengraft.progress import working

R = TypeVar("R")


def connect() -> None:
    """Start the temporary server, or find out in the user's terms that the configured one cannot be used."""
    from prefect.client.orchestration import get_client

    configured = get_current_settings().api.url
    with working("Starting Prefect"):
        try:
            with get_client(sync_client=True) as client:
                client.hello().raise_for_status()
        except Exception as error:
            if not configured:
                raise TokengraftError(
                    f"Prefect's temporary server did not start ({error}). "
                    "Set PREFECT_HOME to an empty folder, or PREFECT_API_URL to a running server."
                ) from error
            if getattr(getattr(error, "response", None), "status_code", None) in (401, 403):
                raise TokengraftError(
                    "The Prefect server refused access. Set PREFECT_API_AUTH_STRING or PREFECT_API_KEY."
                ) from error
            raise NetworkError(
                "Cannot reach the Prefect server at PREFECT_API_URL. Start it, or unset that to use a temporary one."
            ) from error


def run_flow(flow: Callable[..., R], **parameters: Any) -> R:
    """Run a flow to its end. Engine logs still reach the server, but not the terminal."""
    updates: dict[Any, Any] = {
        prefect_settings.PREFECT_SERVER_EPHEMERAL_ENABLED: True,
        # Without compiled bytecode the server misses Prefect's own limit of 20 s.
        prefect_settings.PREFECT_SERVER_EPHEMERAL_STARTUP_TIMEOUT_SECONDS: 120,
    }

    def not_prefect(record: logging.LogRecord) -> bool:
        return not record.name.startswith("prefect")

    with temporary_settings(updates):
        from prefect.logging.configuration import ensure_logging_setup
        from prefect.logging.handlers import PrefectConsoleHandler

        ensure_logging_setup()
        consoles = [handler for handler in logging.getLogger().handlers if isinstance(handler, PrefectConsoleHandler)]
        for handler in consoles:
            handler.addFilter(not_prefect)
        try:
            connect()
            return flow(**parameters)
        finally:
            for handler in consoles:
                handler.removeFilter(not_prefect)
