"""Each mistake gets one line with its cause, and leaves everything as it was."""

import json
import shutil
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from grafting import ARABIC, adapt
from support import free_port, tokenizer


def refusal(result):
    assert (result.status, result.out) == (1, "")
    (line,) = (line for line in result.err.splitlines() if not line.endswith("..."))
    assert line.startswith("Error: ")
    return line


@pytest.fixture
def train(cli, mistral, tmp_path):
    def run(*more, base=mistral, data=ARABIC, languages="CJK_merged", prefix=tmp_path / "new"):
        options = ("--training-data", data, "--replacement-languages", languages, "--output-prefix", prefix)
        line = refusal(cli("train", "--original", base, *options, *more))
        assert not (tmp_path / "new.model").exists()
        return line

    return run


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (None, "does not exist"),
        (b"\n \n", "no text"),
        ("مرحبا".encode("cp1256"), "--encoding"),
        (b"the the the of of of", "offers nothing new"),
        (b"123 456 123 456 123", "offers nothing new"),
    ],
)
def test_bad_corpus(train, tmp_path, content, cause):
    if content:
        (tmp_path / "corpus.txt").write_bytes(content)
    assert cause in train(data=tmp_path / "corpus.txt")


@pytest.mark.parametrize("damage", [lambda data: b"", lambda data: data[:1000], lambda data: b"<html>" + data])
def test_damaged_model(train, mistral, tmp_path, damage):
    (tmp_path / "base.model").write_bytes(damage(mistral.read_bytes()))
    assert "damaged" in train(base=tmp_path / "base.model")


@pytest.mark.parametrize(
    ("languages", "cause"),
    [("Cyrilic", "Did you mean Cyrillic?"), ("chinese", "Did you mean CJK_merged?"), ("Ogham", "frees no slot")],
)
def test_bad_language(train, languages, cause):
    assert cause in train(languages=languages)


@pytest.mark.parametrize("option", [("--vocab-size", 0), ("--vocab-size", 10**9), ("--grow", -1)])
def test_bad_number(train, option):
    assert option[0].strip("-").replace("-", "_") in train(*option)


def test_training_overwrites_neither_the_base_nor_a_config(train, mistral, hub_model, tmp_path):
    base = shutil.copy(mistral, tmp_path / "base.model")
    assert "the base's own file" in train(base=base, prefix=tmp_path / "base")
    (tmp_path / "config.json").write_text("{}")
    gpt2 = hub_model("openai-community/gpt2")
    assert "not an earlier result" in train("--grow", 9, base=gpt2, prefix=tmp_path / "config")
    assert (base.read_bytes(), (tmp_path / "config.json").read_text()) == (mistral.read_bytes(), "{}")


def test_only_an_earlier_result_is_replaced(cli, mistral, tmp_path):
    base, output = tmp_path / "base", tmp_path / "out"
    adapt(mistral, ARABIC, base, vocab_size=10)
    cli("train", "--training-data", ARABIC, "--vocab-size", 500, "--output-prefix", tmp_path / "new")
    merge = ("merge", "--original", base, "--new", tmp_path / "new.model", "--replacement-languages", "Han", "--output")
    assert "the base's own folder" in refusal(cli(*merge, base))
    assert "not empty" in refusal(cli(*merge, tmp_path))
    assert cli(*merge, output, "--gguf").status == 0
    (output / "notes.txt").write_text("mine")
    assert cli(*merge, output, "--vocab-size", 7).status == 0
    assert json.loads((output / "report.json").read_text())["pieces"]["new"] == 7
    assert (output / "notes.txt").read_text() == "mine"
    assert not (output / "tokenizer.gguf").exists()


@pytest.fixture
def hub(mistral):
    """A stand-in for the hub with one gated model, which records what was asked of it."""
    asked = []

    class Hub(BaseHTTPRequestHandler):
        def do_GET(self):
            asked.append(self.path)
            status, headers = 200, {"X-Repo-Commit": "a" * 40, "ETag": '"b"'}
            files = [{"rfilename": name} for name in ("tokenizer.model", "model.safetensors", "run.py")]
            body = json.dumps({"id": "org/gated", "sha": "a" * 40, "siblings": files}).encode()
            if "org/gated" not in self.path:
                status, headers = 404, {"X-Error-Code": "RepoNotFound"}
            elif "/resolve/" in self.path and self.headers["Authorization"] != "Bearer hf_dummy":
                status, headers = 401, {"X-Error-Code": "GatedRepo"}
            elif "/resolve/" in self.path:
                body = mistral.read_bytes()
            self.send_response(status)
            for header in (headers | {"Content-Length": len(body)}).items():
                self.send_header(*header)
            self.end_headers()
            self.wfile.write(body * (self.command == "GET"))

        do_HEAD = do_GET

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        threading.Thread(target=server.serve_forever).start()
        yield f"http://127.0.0.1:{server.server_port}", asked
        server.shutdown()


def test_hub_ids_that_are_absent_gated_or_unreachable(hub, tmp_path):
    url, asked = hub

    def analyze(repo, endpoint=url, token=""):
        result = tokenizer("analyze", repo, env={"HF_ENDPOINT": endpoint, "HF_TOKEN": token, "HF_HOME": str(tmp_path)})
        assert "Traceback" not in result.stderr
        assert "hf_dummy" not in result.stdout + result.stderr
        return result

    assert "org/absent was not found" in analyze("org/absent").stderr
    assert "is gated" in analyze("org/gated").stderr
    assert "Cannot reach the hub" in analyze("org/gated", f"http://127.0.0.1:{free_port()}").stderr
    assert "1,459" in analyze("org/gated", token="hf_dummy").stdout
    assert {path.rpartition("/")[2] for path in asked if "/resolve/" in path} == {"tokenizer.model"}
