"""Hub dataset ids, through the real clients, against a stand-in for the hub on loopback."""

import gzip
import hashlib
import io
import json
import multiprocessing
import re
import threading
import zipfile
from concurrent.futures import ProcessPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from corpora import fingerprint, prepare_corpus
from loopback import TOKEN, on_loopback

from tokengraft.corpus.read.sources import listing
from tokengraft.errors import NetworkError, TokengraftError
from tokengraft.settings.corpus import CountOptions, ReadOptions

CARD = b"""---
configs:
- config_name: fi
  data_files:
  - {split: train, path: fi/train-*}
  - {split: test, path: fi/test-*}
- config_name: ar
  data_files: ar/*.jsonl.gz
---
About.
"""
ROUTE = re.compile(r"(?:/api)?/datasets/(\w+/\w+)(?:/(revision|tree|resolve|paths-info)/([^/]+)/?(.*))?")


def sha(content):
    return hashlib.sha1(content).hexdigest()


class Hub(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.revisions, self.downloads = {}, []

    def commit(self, repo, files, name="main"):
        commit = sha(repr(files).encode())
        self.revisions.setdefault(repo, {}).update({name: (commit, files), commit: (commit, files)})


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def answer(self, body, status=200, **headers):
        body = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(status)
        for name, value in (headers | {"Content_Length": len(body)}).items():
            self.send_header(name.replace("_", "-"), value)
        self.end_headers()
        self.wfile.write(body * (self.command != "HEAD"))

    def do_GET(self):
        url = urlsplit(self.path)
        if not (route := ROUTE.fullmatch(url.path)):
            return self.answer({}, 404)
        repo, action, revision, path = (unquote(part or "") for part in route.groups())
        if repo == "org/down":
            return self.answer({}, 503)
        if repo == "org/gated" and action == "resolve":
            return self.answer({}, 403, X_Error_Code="GatedRepo")
        if repo not in self.server.revisions or self.headers["Authorization"] != f"Bearer {TOKEN}":
            return self.answer({}, 404, X_Error_Code="RepoNotFound")
        if (revision or "main") not in self.server.revisions[repo]:
            return self.answer({}, 404, X_Error_Code="RevisionNotFound")
        commit, files = self.server.revisions[repo][revision or "main"]
        if action == "resolve":
            if path not in files:
                return self.answer({}, 404, X_Error_Code="EntryNotFound", X_Repo_Commit=commit)
            self.server.downloads.append(path)
            start, end = map(int, re.findall(r"\d+", self.headers["Range"] or f"0-{len(files[path])}"))
            return self.answer(files[path][start : end + 1], ETag=sha(files[path]), X_Repo_Commit=commit)
        if action != "tree":
            return self.answer({"id": repo, "sha": commit})
        entries = {name: {"type": "file", "size": len(data), "oid": sha(data)} for name, data in files.items()}
        entries |= {name.rpartition("/")[0]: {"type": "directory", "oid": commit} for name in files if "/" in name}
        if path and path not in entries:
            return self.answer({}, 404, X_Error_Code="EntryNotFound")
        below = re.escape(f"{path}/".lstrip("/")) + (".+" if "recursive=true" in url.query.lower() else "[^/]+")
        return self.answer([entry | {"path": name} for name, entry in entries.items() if re.fullmatch(below, name)])

    do_HEAD = do_GET


def zipped(name, content):
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        archive.writestr(name, content)
    return file.getvalue()


def card(config):
    return f"---\nconfigs:\n- {{config_name: default, {config}}}\n---\n".encode()


def parquet(*texts):
    pq.write_table(pa.table({"id": list(range(len(texts))), "text": list(texts)}), file := io.BytesIO())
    return file.getvalue()


@pytest.fixture(scope="module")
def hub():
    with Hub() as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        files = {"fi/train-0.parquet": parquet("yksi"), "fi/train-1.parquet": parquet("kaksi"), "README.md": CARD}
        files |= {"fi/test-0.parquet": parquet("koe"), "ar/a.jsonl.gz": gzip.compress('{"text": "واحد"}'.encode())}
        server.commit("org/news", files)
        server.commit("org/news", files | {"fi/train-1.parquet": parquet("vanha")}, "refs/pr/1")
        server.commit("org/plain", {"train.txt": b"one\n", "test.txt": b"two\n", ".gitattributes": b"no"})
        server.commit("org/gated", {"train.txt": b"one\n"})
        server.commit("org/script", {"script.py": b"raise SystemExit", "urls.txt": b"no text"})
        server.commit("org/licensed", {"a.jsonl": b'{"text": "one"}', "LICENSE.txt": b"no"})
        server.commit("org/prose", {"a.txt": b"one", "LICENSE.txt": b"no"})
        server.commit(
            "org/bare", {"README.md": card("data_files: a.csv, sep: '~', names: [n, text]"), "a.csv": b"1~one"}
        )
        nested = b'{"rows": [{"text": "one"}], "about": [{"text": "no"}]}'
        server.commit("org/nested", {"README.md": card("data_files: a.json, field: rows"), "a.json": nested})
        server.commit("org/tabs", {"a.tsv": b"id\ttext\n1\tone\n"})
        server.commit("org/zipped", {"a.zip": zipped("a.jsonl", '{"text": "one"}')})
        server.commit("org/pictures", {"a.png": b"", "LICENSE.txt": b"no", "b.png": b""})
        server.commit("org/broken", {"README.md": card("data_files: " + "x" * 5000), "a.txt": b"one"})
        server.commit("org/sly", {"README.md": b"---\nconfigs:\n- {config_name: a, data_files: ../plain/*}\n---\n"})
        yield server
        server.shutdown()


@pytest.fixture(scope="module")
def call(hub, tmp_path_factory):
    """Calls a function in a process that knows no other hub: the clients read the address when they are imported."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{hub.server_port}")
        patch.setenv("HF_HOME", str(tmp_path_factory.mktemp("hub")))
        patch.delenv("HF_TOKEN", raising=False)
        patch.delenv("HF_HUB_OFFLINE", raising=False)
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            yield lambda function, *args: process.submit(on_loopback, function, *args).result()


def words(call, source, **options):
    corpus = call(prepare_corpus, [source], ReadOptions(**options), CountOptions(min_character_count=1))
    return corpus.words["word"].to_pylist()


def test_config_split_and_revision(call):
    assert words(call, "org/plain") == ["one"]
    assert words(call, "org/plain", split="test") == ["two"]
    assert words(call, "org/news", dataset_config="fi") == ["kaksi", "yksi"]
    assert words(call, "org/news", dataset_config="ar") == ["واحد"]
    assert words(call, "org/news#split=test", dataset_config="fi", split="train") == ["koe"]
    assert words(call, "org/news", dataset_config="fi", revision="refs/pr/1") == ["vanha", "yksi"]


@pytest.mark.parametrize("name", ["licensed", "prose", "bare", "nested", "tabs", "zipped"])
def test_an_id_means_what_it_means_to_load_dataset(call, name):
    assert words(call, f"org/{name}") == ["one"]


def test_a_new_revision_is_noticed_without_a_download_and_changes_only_its_shards(call, hub):
    def look():
        shards = call(listing, ["org/growing"], ReadOptions()).files
        return call(fingerprint, ["org/growing"], ReadOptions()), [shard.stamp for shard in shards]

    hub.commit("org/growing", {"a.txt": b"one", "b.txt": b"two"})
    hub.downloads.clear()
    before = look()
    assert look() == before
    hub.commit("org/growing", {"a.txt": b"one", "b.txt": b"TWO"})
    after = look()
    assert after[0] != before[0]
    assert [old == new for old, new in zip(before[1], after[1], strict=True)] == [True, False]
    assert hub.downloads == []
    assert words(call, "org/growing") == ["TWO", "one"]


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("org/absent", "was not found"),
        ("org/gated", "is gated"),
        ("org/news", "needs a choice for --dataset-config. It offers: fi, ar"),
        ("org/news#dataset_config=fi&split=dev", "has no 'dev' for --split. It offers: train, test"),
        ("org/plain#revision=v9", "no such revision"),
        ("org/script", "scripts are no longer supported.*data files"),
        ("org/pictures", "not text"),
        ("org/broken", "cannot be loaded"),
        ("org/sly", "outside the dataset"),
    ],
)
def test_refusals(call, source, expected):
    with pytest.raises(TokengraftError, match=expected) as caught:
        words(call, source)
    assert not isinstance(caught.value, NetworkError)
    assert len(str(caught.value)) < 400


def test_a_hub_that_is_down_is_a_fault_that_may_pass(call):
    with pytest.raises(NetworkError, match="Cannot reach the hub"):
        words(call, "org/down")
