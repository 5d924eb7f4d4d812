"""A store holds the lines of corpora, and a result is meant for upload."""

import json
import shutil

from support import ROOT

from tokengraft.output.local_paths import locate
from tokengraft.output.pruning import in_use, pin
from tokengraft.report.models import Report
from tokengraft.results.publish import publish
from tokengraft.storage.store import Store

STORED = ROOT / "tests/data/format1"


def open_to_others(root):
    return {path.relative_to(root).as_posix() for path in (root, *root.rglob("*")) if path.stat().st_mode & 0o077}


def test_a_new_store_is_its_owners_alone(tmp_path):
    store = Store(str(tmp_path / "store"))
    with in_use(store):
        pin(store, "/models/thai", [store.url(store.put(ROOT / "examples/arabic.txt"))])
        assert open_to_others(tmp_path / "store") == set()


def test_an_earlier_store_is_closed_and_other_files_in_its_folder_are_not(tmp_path):
    own, shared = (shutil.copytree(STORED / "store", tmp_path / name) for name in ("own", "shared"))
    (shared / "results/figures.csv").touch()
    (shared / "thesis.tex").touch()
    for path in tmp_path.rglob("*"):
        path.chmod(0o755 if path.is_dir() else 0o644)
    for root in (own, shared):
        Store(str(root)).put(b"a line")
    assert open_to_others(own) == set()
    assert open_to_others(shared) == {".", "results", "results/figures.csv", "thesis.tex"}


def test_no_file_of_a_result_says_where_on_s3_its_corpus_and_store_lie(tmp_path, contents):
    document, store = json.loads((STORED / "merged/report.json").read_bytes()), Store(str(tmp_path / "store"))
    files = store.put_all({name: STORED / "merged" / name for name in document["files"]})
    settings = {"training_data": ["s3://private/tickets/*.txt"], "test_text": ["s3://private/test/a.txt"]}
    settings |= {"store": "s3://private/store", "output": "s3://private/out"}
    said = {"settings": settings, "notes": ["Left out s3://private/tickets/old/b.pdf."], "output": "s3://private/out"}
    for base in ("s3://models/base", f"s3://private/store/objects/bases/{'a' * 64}/base"):
        publish(store, str(tmp_path / "out"), files, Report(**document | said | {"base": base}))
        written = contents(tmp_path / "out")
        assert [name for name, content in written.items() if b"private" in content] == []
        report = json.loads(written["report.json"])
        assert report["settings"]["test_text"] == ["a.txt"] and locate(report, "base", str(tmp_path / "out")) == base
