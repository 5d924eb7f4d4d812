"""Prefect's server behind a guard. It also repeats a request that finds SQLite busy, and checks deployments.

`tokenizer serve` starts it on loopback, and a container as `python -m tokengraft.deployments.server HOST PORT`.
"""

import asyncio
import json
import re
import sys
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any

import uvicorn
from starlette.requests import Request
from starlette.responses import JSONResponse

from tokengraft.deployments.access import Guard

Message = dict[str, Any]
App = Callable[..., Awaitable[None]]
_PAUSES = (0.02, 0.05, 0.1, 0.2, 0.5, 1, 2)
# The schema is the one place where a deployment can remember what was deployed, to tell that from the UI's edits.
DEPLOYED = "x-tokengraft-file"
_PASTED_TOKEN = re.compile(rb'"hf_token_block"\s*:\s*"[^"]*_')  # no block's name has an underscore
_NOT_THE_TOKEN = "hf_token_block takes the name of a Secret block, not the token. Save the token under Blocks first."


def deployed_in(schema: dict[str, Any] | None) -> dict[str, Any]:
    return (schema or {}).get("properties", {}).get("settings", {}).get(DEPLOYED) or {}


def _with_entrypoint(body: bytes) -> bytes:
    with suppress(ValueError, AttributeError):  # Prefect says what is wrong with such a request
        deployment = json.loads(body)
        entrypoint = deployed_in(deployment.get("parameter_openapi_schema")).get("entrypoint")
        if entrypoint and not deployment.get("entrypoint"):
            return json.dumps(deployment | {"entrypoint": entrypoint}).encode()
    return body


def checking_settings(app: App) -> App:
    """Prefect would quote a token that it refuses as a block's name.

    And the UI's Duplicate leaves out the entrypoint, without which a deployment looks ready and crashes.
    """

    async def checking(scope: Message, receive: Any, send: Any) -> None:
        if scope["type"] != "http" or not scope["path"].startswith(("/api/deployments/", "/api/flow_runs/")):
            return await app(scope, receive, send)
        body = await Request(scope, receive).body()
        if _PASTED_TOKEN.search(body):
            return await JSONResponse({"detail": _NOT_THE_TOKEN}, 422)(scope, receive, send)
        if (scope["method"], scope["path"]) == ("POST", "/api/deployments/"):
            body = _with_entrypoint(body)
        unread = [{"type": "http.request", "body": body}]

        async def again() -> Message:
            return unread.pop() if unread else await receive()

        return await app(scope, again, send)

    return checking


def repeating_when_busy(app: App) -> App:
    """Prefect answers 503 to a write that collides with another. Its client then tries again, but its UI does not."""

    async def repeating(scope: Message, receive: Any, send: Any) -> None:
        received: list[Message] = []

        async def attempt(last: bool) -> bool:
            replayed, busy = list(received), False

            async def replay() -> Message:
                if replayed:
                    return replayed.pop(0)
                received.append(message := await receive())
                return message

            async def answer(message: Message) -> None:
                nonlocal busy
                busy = busy or (message.get("status") == 503 and not last)
                if not busy:
                    await send(message)

            try:
                await app(dict(scope), replay, answer)  # routing changes the scope
            except Exception:  # raised again after the answer, for the log
                if not busy:
                    raise
            return busy

        if scope["type"] != "http":
            return await app(scope, receive, send)
        for pause in (*_PAUSES, 0):
            if not await attempt(last=not pause):
                break
            await asyncio.sleep(pause)
        return None

    return repeating


def configured(app: App, host: str, port: int) -> uvicorn.Config:
    """A password lets in whoever has it. Without one, only this machine's own user gets in."""
    from prefect.settings import get_current_settings

    api, is_local = get_current_settings().server.api, host == "127.0.0.1"
    origins = [origin.strip() for origin in api.cors_allowed_origins.split(",")]
    guard = Guard(app, origins=origins, any_host=not is_local, any_user=api.auth_string is not None)
    # With proxy headers, a client could say which connection it came by.
    return uvicorn.Config(guard, host, port, log_level="warning", interface="asgi3", proxy_headers=False)


def serve(host: str, port: int) -> None:
    from prefect.server.api.server import create_app

    app = checking_settings(repeating_when_busy(create_app(final=True)))
    uvicorn.Server(configured(app, host, port)).run()


if __name__ == "__main__":
    serve(sys.argv[1], int(sys.argv[2]))
