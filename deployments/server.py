"""Prefect's server, which also repeats a request that finds SQLite busy, and completes a copied deployment.

`tokenizer serve` starts it on loopback, and a container as `python -m tokengraft.deployments.server HOST PORT`.
"""

import asyncio
import json
import sys
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any

from starlette.requests import Request

Message = dict[str, Any]
App = Callable[..., Awaitable[None]]
_PAUSES = (0.02, 0.05, 0.1, 0.2, 0.5, 1, 2)
# The schema is the one place where a deployment can remember what was deployed, to tell that from the UI's edits.
DEPLOYED = "x-tokengraft-file"


def deployed_in(schema: dict[str, Any] | None) -> dict[str, Any]:
    return (schema or {}).get("properties", {}).get("settings", {}).get(DEPLOYED) or {}


def _with_entrypoint(body: bytes) -> bytes:
    with suppress(ValueError, AttributeError):  # Prefect says what is wrong with such a request
        deployment = json.loads(body)
        entrypoint = deployed_in(deployment.get("parameter_openapi_schema")).get("entrypoint")
        if entrypoint and not deployment.get("entrypoint"):
            return json.dumps(deployment | {"entrypoint": entrypoint}).encode()
    return body


def completing_copies(app: App) -> App:
    """The UI's Duplicate leaves out the entrypoint, without which a deployment looks ready and crashes."""

    async def completing(scope: Message, receive: Any, send: Any) -> None:
        if (scope.get("method"), scope.get("path")) != ("POST", "/api/deployments/"):
            return await app(scope, receive, send)
        unread = [{"type": "http.request", "body": _with_entrypoint(await Request(scope, receive).body())}]

        async def completed() -> Message:
            return unread.pop() if unread else await receive()

        return await app(scope, completed, send)

    return completing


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


def serve(host: str, port: int) -> None:
    import uvicorn
    from prefect.server.api.server import create_app

    app = completing_copies(repeating_when_busy(create_app(final=True)))
    uvicorn.run(app, host=host, port=port, log_level="warning", interface="asgi3")


if __name__ == "__main__":
    serve(sys.argv[1], int(sys.argv[2]))
