"""Helpers that tests share. Fixtures are in conftest.py."""

import os
import shutil
import socket
import subprocess
import sys
import time
import urllib.request
from contextlib import contextmanager
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
EXAMPLES = ROOT / "examples"


def missing(reason):
    """Users may lack a server or the test data. CI may not."""
    if os.environ.get("TOKENGRAFT_TEST_STRICT"):
        pytest.fail(reason)
    pytest.skip(reason, allow_module_level=True)


def program(name):
    return shutil.which(name) or missing(f"{name} is not on PATH")


def module(name):
    try:
        return __import__(name)
    except ImportError:
        return missing(f"{name} is not installed")


def command(*args):
    return [sys.executable, "-m", "tokengraft", *map(str, args)]


def tokenizer(*args, env=None, **options):
    """Run the command in a process of its own, as a user does."""
    return subprocess.run(command(*args), capture_output=True, text=True, env=os.environ | (env or {}), **options)


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def wait_until(condition, seconds=120, what="a condition"):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.1)
    return value


def answers(url):
    try:
        urllib.request.urlopen(url, timeout=5).close()
    except urllib.error.HTTPError as error:
        return error.code < 500
    except OSError:
        return False
    return True


@contextmanager
def background(argv, log, env=None, **options):
    with Path(log).open("ab") as file:
        process = subprocess.Popen(argv, stdout=file, stderr=file, env=os.environ | (env or {}), **options)
    try:
        yield process
    finally:
        process.terminate()
        try:
            process.wait(15)
        except subprocess.TimeoutExpired:
            process.kill()
            process.wait()
