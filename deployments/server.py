"""Prefect's server for `tokenizer serve`, which repeats a request that finds SQLite busy."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any

Message = dict[str, Any]
App = Callable[..., Awaitable[None]]
_PAUSES = (0.02, 0.05, 0.1, 0.2, 0.5, 1, 2)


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


def serve(port: int) -> None:
    import uvicorn
    from prefect.server.api.server import create_app

    app = repeating_when_busy(create_app(final=True))
    uvicorn.run(app, host="127.0.0.1", port=port, log_level="warning", interface="asgi3")
