import json
import os
import socket
import socketserver
import threading
from contextlib import suppress

import pytest
from forked import Forked, without_patience

from tokengraft.storage.store import write_whole

pytestmark = pytest.mark.usefixtures("prefect_server")


class Relay(socketserver.ThreadingTCPServer):
    """Stands between a run and the S3 server, and drops every connection while `is_down` says so."""

    daemon_threads = True

    def __init__(self):
        super().__init__(("127.0.0.1", 0), None)
        self.env = {"AWS_ENDPOINT_URL": f"http://127.0.0.1:{self.server_address[1]}"}
        self.is_down = lambda _request: False

    def finish_request(self, client, _address):
        def answer():
            with suppress(OSError):
                while data := server.recv(1 << 16):
                    client.sendall(data)

        port = int(os.environ["AWS_ENDPOINT_URL"].rpartition(":")[2])
        with socket.create_connection(("127.0.0.1", port)) as server, suppress(OSError):
            threading.Thread(target=answer, daemon=True).start()
            while (data := client.recv(1 << 16)) and not self.is_down(data):
                server.sendall(data)
            server.shutdown(socket.SHUT_RDWR)


@pytest.fixture
def relay(s3_server):
    with Relay() as relay:
        threading.Thread(target=relay.serve_forever, daemon=True).start()
        yield relay
        relay.shutdown()


@pytest.fixture
def table(s3, mistral, shards):
    """Settings with everything on S3."""
    write_whole(f"{s3}/base/tokenizer.model", mistral)
    write_whole(f"{s3}/corpus/a.txt", shards[0] + shards[1])
    places = {"original": "base", "training_data": "corpus", "output": "out", "store": "store"}
    return {key: f"{s3}/{name}" for key, name in places.items()} | {"replacement_languages": "CJK_merged"}


def pipeline(table, **options):
    flags = [part for key, value in table.items() for part in (f"--{key.replace('_', '-')}", value)]
    return Forked("pipeline", *flags, "--json", **options).wait()


def computed(run):
    assert run.status == 0, run.err
    return [stage["name"] for stage in json.loads(run.out)["stages"] if not stage["cached"]]


def test_workers_with_empty_disks_share_the_cache_and_the_history(
    table, s3, shards, write_settings, contents, tmp_path, relay
):
    def retrain(worker, **changes):
        (home := tmp_path / worker).mkdir()
        env = dict.fromkeys(["HOME", "XDG_CACHE_HOME", "TMPDIR", "TOKENGRAFT_STORE"], str(home)) | relay.env
        file = write_settings(tmp_path / "settings.toml", {"retrain.arabic": table | changes})
        return computed(Forked("retrain", file, "--json", env=env).wait())

    table["vocab_size"] = 1459  # of so small a corpus, the pieces seen ten times need not get better with more text
    assert "train" in retrain("first")
    assert retrain("second", output=f"{s3}/elsewhere") == ["publish"]
    assert contents(f"{s3}/elsewhere/latest")["tokenizer.model"] == contents(f"{s3}/out/latest")["tokenizer.model"]

    requests = []
    relay.is_down = requests.append
    assert retrain("idle") == []
    assert requests and not any(one.startswith(b"GET") and b"/corpus/a.txt" in one for one in requests)

    write_whole(f"{s3}/corpus/b.txt", shards[2])
    assert retrain("third").count("count") == 1
    assert contents(f"{s3}/out/latest") == contents(f"{s3}/out/versions/2") != contents(f"{s3}/out/versions/1")


def test_s3_goes_away_and_comes_back(table, s3, relay, contents):
    def outage(start, length):
        """From the first request that holds `start`, for so many requests."""
        dropped = []

        def is_down(request):
            if len(dropped) < length and (dropped or start in request):
                dropped.append(request)
                return True
            return False

        relay.is_down = is_down
        return dropped

    outage(b"/results/replace-", 10**6)
    run = pipeline(table, env=relay.env, setup=without_patience)
    assert run.status == 1 and "the S3 server does not answer" in run.err and "Traceback" not in run.err
    assert not contents(f"{s3}/out")

    # Longer than the client's own retries last, in the middle of publishing.
    dropped = outage(b"/out/tokenizer.json", 12)
    assert computed(pipeline(table, env=relay.env)) == ["replace", "export", "evaluate", "publish"]
    assert len(dropped) == 12
    found = contents(f"{s3}/out")
    assert json.loads(found.pop("report.json"))["files"].keys() == found.keys() >= {"tokenizer.model"}


def test_wrong_credentials_are_named_at_once_and_not_shown(table, s3, relay, contents):
    requests = []
    relay.is_down = lambda data: requests.append(data) if b"HTTP/1.1" in data else None
    run = pipeline(table, env=relay.env | {"AWS_SECRET_ACCESS_KEY": "a-wrong-secret"})
    assert run.status == 1 and "Check the credentials" in run.err and "a-wrong-secret" not in run.err + run.out
    assert len(requests) == 1
    assert not contents(f"{s3}/out") and not contents(f"{s3}/store")
