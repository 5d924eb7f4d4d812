"""A guard for calls in a spawned process, which can import this folder's modules but not the test files."""

import os
import socket
from unittest import mock

from tokengraft.storage.hub import using_token

TOKEN = "hf_dummy"


def on_loopback(function, *args):
    """With the token given as an argument would be, and with any other host refused before it is looked up."""
    hosts, look_up = set(), socket.getaddrinfo

    def guarded(host, *rest, **named):
        hosts.add(host)
        if host != "127.0.0.1":
            raise OSError(host)
        return look_up(host, *rest, **named)

    with mock.patch("socket.getaddrinfo", guarded), using_token(TOKEN):
        try:
            return function(*args)
        finally:
            assert hosts <= {"127.0.0.1"}
            assert TOKEN not in os.environ.values()
