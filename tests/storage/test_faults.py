"""What the real clients make of a loopback server that is busy, broken or refusing."""

import json
import os
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from email.utils import formatdate
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from tokengraft.corpus.read.readers import read_lines
from tokengraft.errors import NetworkError, TokengraftError
from tokengraft.settings.corpus import ReadOptions
from tokengraft.storage import folders, hub, locations
from tokengraft.storage.store import Artifact, Store, write_whole


@pytest.fixture
def server():
    """Set its `answer` to a function of the request that gives a status, headers and a body."""

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"  # an upload waits for "100 Continue"

        def do_GET(self):
            self.rfile.read(int(self.headers["Content-Length"] or 0))
            status, headers, body = self.server.answer(self)
            self.send_response(status)
            for header in (headers | {"Content-Length": len(body), "Connection": "close"}).items():
                self.send_header(*header)
            self.end_headers()
            self.wfile.write(body.encode() * (self.command != "HEAD"))

        do_HEAD = do_PUT = do_POST = do_GET

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


@pytest.fixture
def s3_faults(server, monkeypatch):
    """The errors of each kind of access to an S3 server that always gives one answer."""
    options = {"endpoint_url": server.url, "key": "dummy", "secret": "dummy"}
    options["config_kwargs"] = {"retries": {"total_max_attempts": 1}}
    monkeypatch.setattr(locations, "S3_OPTIONS", locations.S3_OPTIONS | options)
    monkeypatch.setattr(locations.filesystem("s3://bucket")[0], "retries", 1)

    def faults(status, code, headers):
        server.answer = lambda _: (status, headers, f"<Error><Code>{code}</Code><Message>No.</Message></Error>")
        for access in (
            lambda: list(read_lines(["s3://bucket/a.txt"], ReadOptions())),
            lambda: list(read_lines(["s3://bucket/*.txt"], ReadOptions())),
            lambda: write_whole("s3://bucket/a.txt", b"text"),
            lambda: Store("s3://bucket/store").holds(Artifact.of(b"text")),
            lambda: folders.names("s3://bucket/folder"),
        ):
            with pytest.raises(TokengraftError) as caught:
                access()
            yield caught.value

    return faults


@pytest.mark.parametrize(("status", "code"), [(429, "TooManyRequests"), (503, "SlowDown")])
def test_a_busy_s3_server_is_tried_again_when_it_says(s3_faults, status, code):
    for error in s3_faults(status, code, {"Retry-After": "7"}):
        assert (type(error), error.retry_after) == (NetworkError, 7)
        assert "too many requests" in str(error)


def test_an_expired_s3_token_is_named(s3_faults):
    for error in s3_faults(400, "ExpiredToken", {}):
        assert type(error) is TokengraftError
        assert "expired" in str(error)
        assert "AWS_SESSION_TOKEN" in str(error)


@pytest.mark.parametrize(
    ("status", "code"),
    [(403, "SignatureDoesNotMatch"), (411, "MissingContentLength")],
)
def test_only_a_refused_upload_is_put_down_to_checksums(s3_faults, monkeypatch, status, code):
    remedy = "AWS_REQUEST_CHECKSUM_CALCULATION=when_required"
    assert [remedy in str(error) for error in s3_faults(status, code, {})] == [False, False, True, False, False]
    monkeypatch.setenv(*remedy.split("="))
    assert not any(remedy in str(error) or "free space" in str(error) for error in s3_faults(status, code, {}))


@pytest.mark.parametrize(
    ("status", "code", "cause"),
    [
        (403, "RequestTimeTooSkewed", "clock"),
        (403, "AccessDenied", "policy"),
        (400, "EntityTooLarge", "EntityTooLarge"),
    ],
)
def test_a_refusal_from_s3_gets_its_own_cause(s3_faults, status, code, cause):
    assert cause in str(list(s3_faults(status, code, {}))[2])


@pytest.mark.parametrize(
    ("status", "code", "cause"),
    [(404, "RepoNotFound", "was not found"), (404, "EntryNotFound", "one of its files"), (403, "", "refused access")],
)
def test_a_refusal_from_the_hub_gets_its_own_cause(server, monkeypatch, status, code, cause):
    from huggingface_hub import HfApi, constants

    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    server.answer = lambda _: (status, {"X-Error-Code": code}, "{}")
    with pytest.raises(TokengraftError, match=cause), hub.asking("org/model"):
        HfApi(server.url, token=False).model_info("org/model")


@pytest.mark.parametrize(
    ("headers", "expected"),
    [
        (lambda: {"Retry-After": "7"}, 7),
        (lambda: {"Retry-After": formatdate(time.time() + 600, usegmt=True)}, pytest.approx(600, abs=60)),
        (lambda: {"RateLimit": '"api";r=0;t=55'}, 55),
        (lambda: {"Retry-After": "soon"}, None),
    ],
)
def test_a_busy_hub_is_tried_again_when_it_says(server, headers, expected, monkeypatch):
    from huggingface_hub import HfApi, constants

    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    server.answer = lambda _: (429, headers(), "{}")
    with pytest.raises(NetworkError, match="too many requests") as caught, hub.asking("org/model"):
        HfApi(server.url, token=False).model_info("org/model")
    assert caught.value.retry_after == expected


DOWNLOAD = """
from huggingface_hub import hf_hub_download
from tokengraft.errors import TokengraftError
from tokengraft.storage import hub
try:
    with hub.asking("org/model"):
        hf_hub_download("org/model", "model.safetensors")
except TokengraftError as error:
    print(type(error).__name__, error)
"""


@pytest.mark.parametrize("status", [200, 403, 500])
def test_a_fault_in_a_xet_download_may_pass(server, status, tmp_path):
    def answer(request):
        if "/resolve/" in request.path:
            xet = {"X-Xet-Hash": "ab" * 32, "X-Xet-Refresh-Route": f"{server.url}/token"}
            return 200, xet | {"ETag": "cd" * 32, "X-Repo-Commit": "e" * 40}, "weights"
        if request.path == "/token":
            given = {"Cas-Url": server.url, "Access-Token": "dummy", "Token-Expiration": int(time.time()) + 9999}
            body = dict(zip(("casUrl", "accessToken", "exp"), given.values(), strict=True))
            return 200, {f"X-Xet-{name}": value for name, value in given.items()}, json.dumps(body)
        return status, {}, "rubbish"

    server.answer = answer
    env = {"HF_ENDPOINT": server.url, "HF_HOME": str(tmp_path), "HF_HUB_OFFLINE": "0", "HF_HUB_DISABLE_XET": "0"}
    env |= {"HF_XET_CLIENT_RETRY_MAX_ATTEMPTS": "1", "HF_XET_CLIENT_RETRY_BASE_DELAY": "1ms"}
    done = subprocess.run([sys.executable, "-c", DOWNLOAD], env=os.environ | env, capture_output=True, text=True)
    assert done.stdout.startswith("NetworkError The download of org/model"), done.stderr


def test_a_token_reaches_only_its_own_call_and_the_tasks_that_it_starts():
    before = dict(os.environ)
    with ThreadPoolExecutor(1) as pool, hub.using_token("hf_dummy"), hub.using_token(None):
        assert pool.submit(copy_context().run, hub.token).result() == "hf_dummy"
        assert pool.submit(hub.token).result() is None
        assert dict(os.environ) == before
    assert hub.token() is None


def test_nothing_is_asked_of_the_bucket_itself(s3, monkeypatch):
    """Credentials may be limited to a prefix."""
    fs, asked = locations.filesystem(s3)[0], []
    call = fs._call_s3
    monkeypatch.setattr(fs, "_call_s3", lambda name, *args, **named: asked.append(named) or call(name, *args, **named))
    store = Store(f"{s3}/folder/store")
    assert store.read(store.put(b"text")) == b"text"
    assert folders.create(f"{s3}/folder/a", b"text")
    folders.remove(f"{s3}/folder")
    assert not fs.find(s3)
    assert asked
    assert all((one.get("Key") or one.get("Prefix", "")).startswith(s3.rpartition("/")[2]) for one in asked)
