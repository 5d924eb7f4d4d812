"""Who may use the server. Whoever can create a run can run commands as the worker's user.

Listening on loopback keeps out neither the machine's other users nor a web page in the owner's browser.
"""

import os
import socket
import sys
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import psutil
from starlette.datastructures import Headers
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Receive, Scope, Send
from starlette.websockets import WebSocketClose

Address = tuple[str, int]
_LOOPBACK = ("127.0.0.1", "localhost", "::1")
_TABLES = (Path("/proc/net/tcp"), Path("/proc/net/tcp6"))
_READINGS = 3  # a table that changes while it is read can skip a row


def _as_in_table(address: Address) -> str:
    return f"{int.from_bytes(socket.inet_aton(address[0]), sys.byteorder):08X}:{address[1]:04X}"


def _owner_in_tables(client: Address, server: Address) -> int | None:
    """Linux lists every socket with its user, even one that sshd holds for a forwarded port."""
    local, remote = _as_in_table(client), _as_in_table(server)
    for table in filter(Path.exists, _TABLES * _READINGS):
        for row in (line.split() for line in table.read_text().splitlines() if local in line):
            # A socket that was closed has no inode, and is listed as root's.
            if row[1].endswith(local) and row[2].endswith(remote) and row[9] != "0":
                return int(row[7])
    return None


def _owner_among_processes(client: Address, server: Address) -> int | None:
    for process in reversed(list(psutil.process_iter())):  # the client is likely to be young
        with suppress(psutil.Error):  # another user's process does not show its sockets
            if any((one.laddr, one.raddr) == (client, server) for one in process.net_connections("tcp4")):
                return process.uids().effective
    return None


def is_from_owner(client: Address, server: Address) -> bool:
    """Whether this user, or root, holds the other end of a loopback connection."""
    find = _owner_in_tables if _TABLES[0].exists() else _owner_among_processes
    return find(client, server) in (os.geteuid(), 0)


def _host_name(url: str) -> str | None:
    with suppress(ValueError):
        return urlsplit(url).hostname
    return None


class Guard:
    """Refuses HTTP requests and WebSockets alike. `origins` are further addresses of the UI, such as a proxy's."""

    def __init__(self, app: ASGIApp, *, origins: Collection[str], any_host: bool, any_user: bool) -> None:
        self._app, self._origins, self._any_host, self._any_user = app, origins, any_host, any_user
        self._hosts = {*_LOOPBACK, *filter(None, map(_host_name, origins))}

    def _refusal(self, scope: Scope) -> str | None:
        headers = Headers(scope=scope)
        host, origin = headers.get("host", ""), headers.get("origin")
        # A page whose own name was made to lead here counts as the same origin to its browser.
        is_foreign_host = not self._any_host and _host_name(f"//{host}") not in self._hosts
        if is_foreign_host or origin not in (None, f"http://{host}", f"https://{host}", *self._origins):
            return (
                "This server answers only its own pages, at its own address. "
                "To allow another address, list it in PREFECT_SERVER_API_CORS_ALLOWED_ORIGINS."
            )
        if not self._any_user and not is_from_owner(tuple(scope["client"]), tuple(scope["server"])):
            return (
                "This server answers only the user who started it. "
                "To share it, start it with PREFECT_SERVER_API_AUTH_STRING=user:password."
            )
        return None

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        answer: Any = self._app
        if scope["type"] != "lifespan" and (refusal := self._refusal(scope)):
            answer = JSONResponse({"detail": refusal}, 403) if scope["type"] == "http" else WebSocketClose()
        await answer(scope, receive, send)
