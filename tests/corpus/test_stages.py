"""The download, count and filter stages on a real Prefect server, and on a real Dask cluster."""

import json
import os
import sys
from collections import Counter
from pathlib import Path

import pytest
from corpora import read_corpus
from prefect import flow
from support import EXAMPLES, background, free_port, module

from tokengraft import PreTokenizer, TokengraftError
from tokengraft.adapt.settings import Settings
from tokengraft.corpus import stages as corpus
from tokengraft.flows.corpus import download_text, list_files, list_texts, read_texts
from tokengraft.flows.engine import run_flow
from tokengraft.settings.corpus import CountOptions, ReadOptions
from tokengraft.storage.store import Store, write_whole
from tokengraft.tasks.run import caching_in

READING, COUNTING = ReadOptions(), CountOptions()


@pytest.fixture
def store(tmp_path):
    return Store(str(tmp_path / "store"))


@pytest.fixture
def in_flow(prefect_server, store):
    """Returns what a function does in a flow, and how often each stage was computed and not found in the cache."""

    def run(work):
        outcome = []

        @flow
        def stages():
            with caching_in(store) as run:
                outcome.extend([work(run), Counter(stage["name"] for stage in run.stages if not stage["cached"])])

        run_flow(stages)
        return outcome

    return run


@pytest.fixture
def stages(in_flow, store):
    def run(*sources, options=COUNTING, hold_out=False, dask=None):
        sources = list(map(str, sources))
        settings = Settings(original="-", output="-", grow=1, training_data=sources, counting=options, dask=dask)
        ref, computed = in_flow(
            lambda run: read_texts(run, settings, list_texts(store, settings), evaluate=hold_out).corpus.result()
        )
        afresh = read_corpus(store, corpus.list_files(store, sources, READING), options, hold_out=hold_out)
        assert corpus.load_corpus(store, ref) == corpus.load_corpus(store, afresh)
        return computed

    return run


def test_only_what_changed_is_computed(stages, lines, write, tmp_path):
    folder, first = tmp_path / "corpus", Path(write("corpus/a.txt", lines[:300]))
    write("corpus/b.txt", lines[300:])
    assert stages(folder) == {"download": 1, "count": 2, "filter": 1}
    assert stages(folder) == {}
    assert stages(folder, hold_out=True, options=CountOptions(min_character_count=9)) == {"filter": 1}
    first.touch()
    moved = first.rename(folder / "z.txt")
    assert stages(folder) == {"download": 1}
    before = moved.stat()
    moved.write_bytes(moved.read_bytes().replace(b"a", b"o"))
    os.utime(moved, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert stages(folder) == {"download": 1, "count": 1, "filter": 1}


def test_a_hundred_files_are_a_few_tasks_and_one_more_is_one(stages, lines, write, tmp_path):
    for number in range(100):
        write(f"corpus/{number}.txt", lines[number])
    assert stages(tmp_path / "corpus")["count"] == 8
    write("corpus/0a.txt", lines[100])
    assert stages(tmp_path / "corpus")["count"] == 1


def test_s3_shards_are_keyed_by_content(stages, lines, s3):
    write_whole(f"{s3}/a.txt", "\n".join(lines[:300]).encode())
    assert stages(s3)["count"] == 1
    write_whole(f"{s3}/a.txt", "\n".join(lines[:300]).encode())
    write_whole(f"{s3}/b.txt", "\n".join(lines[300:]).encode())
    assert stages(s3)["count"] == 1


def test_saved_counts_and_empty_files(stages, lines, write, tmp_path):
    PreTokenizer().count(" ".join(lines)).save(counts := tmp_path / "counts")
    empty = write("empty.txt", "")
    assert stages(counts, empty)["count"] == 2
    with pytest.raises(TokengraftError, match="counts holds saved word counts"):
        stages(counts, hold_out=True)
    with pytest.raises(TokengraftError, match="There is no text in"):
        stages(empty)


def test_download_text(in_flow, store, write):
    sources = [write("a.txt", "\n one \r\n\u3000\ntwo"), write("b.jsonl", '{"text": "three\\n\\n"}')]
    text, computed = in_flow(lambda _: download_text(store, list_files(store, sources, READING)))
    assert (store.read(text), computed) == (b" one \ntwo\nthree", {"download": 1})
    assert in_flow(lambda _: download_text(store, list_files(store, sources, READING))) == [text, {}]


def test_dask(stages, lines, write, tmp_path):
    module("prefect_dask")
    from distributed import Client

    port, dask = free_port(), [sys.executable, "-m", "dask"]
    address = f"tcp://127.0.0.1:{port}"
    local = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
    worker = [*dask, "worker", address, *local, "--nthreads", "1", "--no-nanny"]
    for number in range(6):
        write(f"corpus/{number}.txt", lines[number::6])
    with (
        background([*dask, "scheduler", *local, "--port", str(port)], tmp_path / "dask.log"),
        background(worker, tmp_path / "dask.log"),
        background(worker, tmp_path / "dask.log"),
        Client(address, timeout=120, set_as_default=False) as client,
    ):
        client.wait_for_workers(2, timeout=120)
        assert stages(tmp_path / "corpus", hold_out=True, dask=address)["count"] == 6
        done = client.run(lambda dask_worker: dask_worker.state.executed_count)
        assert len(done) == 2
        assert min(done.values()) > 0
        assert stages(tmp_path / "corpus", hold_out=True) == {}
        with pytest.raises(TokengraftError, match=r"bad\.txt, line 1"):
            stages(write("bad.txt", b"\xff"), dask=address)
    with pytest.raises(TokengraftError, match="No Dask scheduler"):
        stages(tmp_path / "corpus", dask="nonsense://127.0.0.1")


def test_the_same_text_in_any_form_gives_the_same_tokenizer(cli, mistral, write, tmp_path):
    text = EXAMPLES / "arabic.txt"
    lines = text.read_text(encoding="utf-8").splitlines()
    write("parts/a.jsonl", [json.dumps({"text": line}) for line in lines[::2]])
    write("parts/b/c.txt", "\r\n".join(reversed(lines[1::2])))
    assert cli("count", "--training-data", text, "--output", tmp_path / "counts").status == 0
    models = set()
    for data in text, tmp_path / "parts", tmp_path / "counts":
        graft = ("--original", mistral, "--replacement-languages", "CJK_merged")
        assert cli("train", "--training-data", data, *graft, "--output-prefix", tmp_path / "new").status == 0
        models.add((tmp_path / "new.model").read_bytes())
    assert len(models) == 1
