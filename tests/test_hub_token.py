"""The hub token reaches the hub as it was meant, and appears in no error."""

import threading
import traceback
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from tokengraft import TokengraftError
from tokengraft.corpus.read.readers import read_lines
from tokengraft.settings.corpus import ReadOptions
from tokengraft.storage.hub import using_token
from tokengraft.vocab.source import ModelFolder

TOKEN = "hf_dummy"


@pytest.fixture(scope="module")
def hub():
    """A stand-in that refuses every token and repeats it, as a proxy's error page may. It lists those that it saw."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.server.seen.append(given := self.headers["Authorization"])
            self.send_response(500 if "broken" in self.path else 401)
            self.send_header("X-Error-Message", f"Invalid credentials: {given}")
            self.send_header("Content-Length", 0)
            self.end_headers()

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever).start()
        yield server
        server.shutdown()


@pytest.fixture
def failure(hub, monkeypatch, caplog):
    from huggingface_hub import constants, hf_api

    hub.seen, url = [], f"http://127.0.0.1:{hub.server_port}"
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    monkeypatch.setattr(constants, "ENDPOINT", url)
    monkeypatch.setattr(hf_api.api, "endpoint", url)

    def fail(fetch, token, repo="org/name"):
        with pytest.raises(TokengraftError) as caught, using_token(token):
            fetch(repo)
        assert "dummy" not in "".join(traceback.format_exception(caught.value)) + caplog.text
        return str(caught.value)

    return fail


@pytest.mark.parametrize("fetch", [ModelFolder, lambda repo: list(read_lines([repo], ReadOptions()))])
@pytest.mark.parametrize("pasted", [f"{TOKEN} ", f" {TOKEN}\r\n"])
def test_a_pasted_token_is_stripped_and_its_refusal_is_named(hub, failure, fetch, pasted):
    assert "did not accept the token (401)" in failure(fetch, pasted)
    assert hub.seen == [f"Bearer {TOKEN}"]
    assert "Cannot reach the hub" in failure(fetch, pasted, "org/broken")


@pytest.mark.parametrize("damaged", [f"{TOKEN}\vmore", f"{TOKEN} more", f"{TOKEN}\u200b"])
def test_a_damaged_token_is_refused_before_it_is_sent(hub, failure, monkeypatch, damaged):
    assert "Copy it again" in failure(ModelFolder, damaged)
    monkeypatch.setenv("HF_TOKEN", damaged)
    assert "Copy it again" in failure(ModelFolder, None)
    assert not hub.seen
