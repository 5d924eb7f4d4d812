"""Fixtures for the tests that write results, on disk and on S3."""

import itertools
import json
import os
import shutil
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

import pytest
from support import EXAMPLES

from tokengraft.errors import TokengraftError
from tokengraft.storage import folders
from tokengraft.storage.locations import filesystem


@pytest.fixture(params=["local", "s3"])
def place(request, tmp_path):
    """A folder that does not exist yet, on each kind of storage."""
    return request.getfixturevalue("s3") if request.param == "s3" else str(tmp_path / "place")


@pytest.fixture(scope="session")
def contents():
    """Returns every file under a local or S3 folder, by name."""

    def read(folder):
        fs, root = filesystem(str(folder))
        root = str(Path(root).resolve()) if root.startswith("/") else root
        paths = [path for path in fs.find(root) if path != root and not Path(path).is_symlink()]
        return {path.removeprefix(f"{root}/"): fs.cat_file(path) for path in paths}

    return read


@pytest.fixture(scope="session")
def shards():
    """The sample corpus in three parts."""
    lines = (EXAMPLES / "arabic.txt").read_bytes().splitlines(keepends=True)
    return [b"".join(lines[start::3]) for start in range(3)]


@pytest.fixture(scope="session")
def write_settings():
    def write(file, tables):
        rows = (
            f"[{name}]\n" + "".join(f"{key} = {json.dumps(value, default=str)}\n" for key, value in table.items())
            for name, table in tables.items()
        )
        file.write_text("".join(rows))
        return file

    return write


class Killed(BaseException):
    pass


@contextmanager
def before_each_change(hook):
    """In the block, `hook` is called before every change to storage."""

    def hooked(change):
        def call(*args, **kwargs):
            if not Path(args[0]).name.startswith("tokengraft-"):  # a scratch folder is no storage
                hook()
            return change(*args, **kwargs)

        return call

    s3 = filesystem("s3://any")[0]
    targets = [(Path, name) for name in ("rename", "replace", "unlink", "symlink_to")]
    targets += [(s3, name) for name in ("pipe_file", "put_file", "cp_file", "rm", "rm_file")]
    with pytest.MonkeyPatch.context() as patch:
        for owner, name in [*targets, (shutil, "rmtree"), (os, "link")]:
            patch.setattr(owner, name, hooked(getattr(owner, name)))
        yield


@pytest.fixture
def killed_at():
    """In its block, the nth change to storage and every later one fail to happen, as if the process had died.

    With `outage` they fail as they do when the disk or the server is gone.
    It yields a list, which is empty afterwards if the block got to its end first.
    """

    @contextmanager
    def block(step, outage=False):
        count, died = itertools.count(), []

        def die():
            if next(count) >= step:
                died.append(step)
                raise ConnectionError if outage else Killed

        try:
            with before_each_change(die):
                yield died
        except (TokengraftError, Killed):
            if not died:
                raise

    return block


@pytest.fixture
def overtaken_at(monkeypatch):
    """In its block, another run starts before the nth change to S3, and goes on alone until it ends or has to wait.

    It yields a list, which is empty afterwards if the block got to its end first.
    """

    @contextmanager
    def block(step, other):
        count, started, stopped = itertools.count(), [], threading.Event()
        monkeypatch.setattr(folders, "time", SimpleNamespace(sleep=lambda pause: (stopped.set(), time.sleep(pause))))

        def overtake():
            if next(count) == step:
                started.append(pool.submit(other))
                started[0].add_done_callback(lambda _: stopped.set())
                assert stopped.wait(120)

        with before_each_change(overtake), ThreadPoolExecutor(1) as pool:
            yield started
        for run in started:
            run.result()

    return block
