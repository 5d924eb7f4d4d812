"""The guard in front of the server, around an app that answers everyone."""

import os
import socket
import subprocess
import threading
from contextlib import contextmanager
from pathlib import Path

import httpx
import pytest
import uvicorn
from starlette.responses import PlainTextResponse
from starlette.websockets import WebSocket
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

from tokengraft.deployments import access
from tokengraft.deployments.server import configured

PROXY = "https://prefect.example"
NOBODY = 65534


async def welcoming(scope, receive, send):
    if scope["type"] == "websocket":
        await WebSocket(scope, receive, send).accept()
    elif scope["type"] == "http":
        await PlainTextResponse("welcome")(scope, receive, send)


@contextmanager
def guarded(**settings):
    from prefect.settings import PREFECT_SERVER_API_AUTH_STRING as PASSWORD
    from prefect.settings import PREFECT_SERVER_API_CORS_ALLOWED_ORIGINS as ORIGINS
    from prefect.settings import temporary_settings

    with temporary_settings({ORIGINS: settings.get("origins", "*"), PASSWORD: settings.get("password")}):
        server = uvicorn.Server(configured(welcoming, "127.0.0.1", 0))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        address = listener.getsockname()
        (thread := threading.Thread(target=server.run, args=[[listener]])).start()
        try:
            yield address
        finally:
            server.should_exit = True
            thread.join()


def status(address, **headers):
    return httpx.post(f"http://127.0.0.1:{address[1]}/", headers=headers, trust_env=False).status_code


def opens_a_websocket(address, host="127.0.0.1", origin=None):
    try:
        with connect(f"ws://{host}:{address[1]}/", sock=socket.create_connection(address), origin=origin):
            return True
    except InvalidStatus:
        return False


def test_a_foreign_origin_or_host_is_refused():
    with guarded() as address:
        own = f"http://127.0.0.1:{address[1]}"
        assert status(address) == status(address, origin=own) == 200
        assert status(address, host="localhost:9000", origin="http://localhost:9000") == 200  # as through ssh -L
        assert opens_a_websocket(address) and opens_a_websocket(address, origin=own)
        for origin in ("http://other.example", "http://127.0.0.1:1", "null", PROXY):
            assert status(address, origin=origin) == 403 and not opens_a_websocket(address, origin=origin)
        for host in ("other.example", "127.0.0.1.other.example"):
            assert status(address, host=host, origin=f"http://{host}") == status(address, host=host) == 403
            assert not opens_a_websocket(address, host)
    with guarded(origins=PROXY) as address:
        assert status(address, origin=PROXY) == status(address, origin=PROXY, host="prefect.example") == 200


@pytest.mark.skipif(os.geteuid(), reason="only root can act as another user")
def test_another_user_is_refused_unless_there_is_a_password_to_ask_for():
    def answer_to_nobody(address):
        request = r"GET / HTTP/1.0\r\nHost: localhost\r\n\r\n"
        ask = f"exec 3<>/dev/tcp/127.0.0.1/{address[1]}; printf '{request}' >&3; cat <&3"
        return subprocess.run(["bash", "-c", ask], user=NOBODY, cwd="/", capture_output=True, text=True).stdout

    with guarded() as address:
        assert "only the user who started it" in answer_to_nobody(address)
    with guarded(password="team:dummy") as address:
        assert "welcome" in answer_to_nobody(address)


@pytest.mark.parametrize("tables", [access._TABLES, [Path("absent")]], ids=["Linux", "elsewhere"])
def test_a_connection_is_the_owners_only_while_it_is_open(monkeypatch, tables):
    monkeypatch.setattr(access, "_TABLES", tables)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        with socket.create_connection(listener.getsockname()) as client:
            ends = client.getsockname(), listener.getsockname()
            assert access.is_from_owner(*ends)
        assert not access.is_from_owner(*ends)
