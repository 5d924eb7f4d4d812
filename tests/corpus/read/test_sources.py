"""Which files a source names, and when its fingerprint changes."""

import gzip
import io
import os
import shutil
from pathlib import Path

import datasets
import pytest
from corpora import fingerprint

from tokengraft import TokengraftError
from tokengraft.corpus.read.files import DataFile, read_each
from tokengraft.corpus.read.readers import read_blocks, read_lines
from tokengraft.corpus.read.sources import Listing, as_sources, listing, resolve
from tokengraft.settings.corpus import ReadOptions
from tokengraft.storage.locations import filesystem
from tokengraft.storage.store import Store, write_whole

DEFAULTS = ReadOptions()
FORMAT1 = Path(__file__).parents[2] / "data" / "format1"


def read(*sources, **options):
    return list(read_lines(list(map(str, sources)), ReadOptions(**options)))


def dataset(*texts):
    return datasets.Dataset.from_dict({"title": ["a title"] * len(texts), "text": list(texts)})


def test_folders_and_globs_give_each_file_once(write, tmp_path, monkeypatch):
    for name in "c[1]/a.txt", "c[1]/deep/er/b.py", "c[1]/.hidden", "c[1]/.git/config", "other/c.txt", "other/d.md":
        write(name, Path(name).stem)
    (tmp_path / "c[1]/deep/loop").symlink_to(tmp_path / "c[1]")
    (tmp_path / "c[1]/linked").symlink_to(tmp_path / "other")
    assert read(tmp_path / "c[1]") == ["a", "b", "c", "d"]
    assert read(tmp_path / "other/*.txt", tmp_path / "other") == ["c", "d"]
    monkeypatch.chdir(tmp_path / "c[1]")
    assert read("deep/e*/**/*.py", "a.txt") == ["b", "a"]


def test_a_readme_is_left_out_and_the_run_says_so(write, tmp_path):
    write("a.txt", "aaa")
    readme = write("README.md", "bbb")
    assert read(tmp_path) == ["aaa"]
    assert listing([str(tmp_path)], DEFAULTS).notes == [f"Not read as part of the corpus: {readme}."]
    assert read(readme) == ["bbb"]


def test_a_split_asked_of_a_plain_folder_is_not_ignored_silently(write, tmp_path):
    write("train.txt", "aaa")
    write("test.txt", "bbb")
    notes = listing([str(tmp_path)], ReadOptions(split="train")).notes
    assert notes == [f"{tmp_path} is not a dataset with splits, so all its files were read."]


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("absent.txt", "does not exist"),
        ("data/absent.jsonl.zst", "does not exist"),
        ("*.csv", "no file matches"),
        ("empty", "no data files"),
        ("pipe", "a pipe or a device"),
        ("good.txt#colour=red", "unknown option"),
        ("good.txt#encoding=klingon", "no such text encoding"),
        ("ftp://127.0.0.1/a.txt", "not supported"),
        ("", "empty string"),
    ],
)
def test_a_bad_source_is_refused_even_beside_a_good_one(source, expected, write, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("empty").mkdir()
    os.mkfifo("pipe")
    with pytest.raises(TokengraftError, match=expected):
        read(write("first.txt", "text"), source)


def test_resolve_keeps_ids_and_options(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert resolve("owner/name#revision=refs/pr/1&split=test") == "owner/name#revision=refs/pr/1&split=test"
    assert resolve("a.csv#text_column=b") == f"{tmp_path}/a.csv#text_column=b"


def test_saved_datasets(tmp_path):
    dataset("one", "two").save_to_disk(tmp_path / "single", num_shards=2)
    datasets.load_from_disk(tmp_path / "single").map(lambda row: {"text": "cached"})  # leaves a file in the folder
    datasets.DatasetDict(train=dataset("three"), test=dataset("four")).save_to_disk(tmp_path / "splits")
    assert read(tmp_path / "single") == ["one", "two"]
    assert read(tmp_path / "splits") == ["three"]
    assert read(tmp_path / "splits", split="test") == read(f"{tmp_path}/splits#split=test") == ["four"]
    assert read(tmp_path) == ["one", "two", "three"]
    with pytest.raises(TokengraftError, match=r"no 'dev' for --split\. It offers: train, test"):
        read(tmp_path / "splits", split="dev")
    next((tmp_path / "single").glob("data-*")).unlink()
    with pytest.raises(TokengraftError, match="does not exist"):
        read(tmp_path / "single")


def test_a_clone_of_a_dataset_repository_gives_its_training_split(write, tmp_path):
    write("README.md", "---\nconfigs:\n- config_name: fi\n  data_dir: fi\n---\nAbout.")
    write("fi/train-0.jsonl", '{"text": "one"}')
    write("fi/test-0.jsonl", '{"text": "two"}')
    assert (read(tmp_path), read(tmp_path, split="test")) == (["one"], ["two"])


def test_a_clone_is_read_as_its_card_says(place):
    card = "---\nconfigs:\n- {config_name: default, data_files: 'd/*', sep: '|', names: [id, text]}\n---\n"
    write_whole(f"{place}/clone/README.md", card.encode())
    write_whole(f"{place}/clone/d/a.csv.gz", gzip.compress(b"1|one, two\n2|three\n"))
    write_whole(f"{place}/clone/d/LICENSE.txt", b"Not text to learn.")
    assert read(f"{place}/clone") == ["one, two", "three"]


def test_a_file_is_read_once_for_each_column_asked_of_it(write, tmp_path):
    pairs, text = write("d/a.jsonl", '{"instruction": "ask", "output": "tell"}'), write("d/b.txt", "prose")
    one, other, folder = "#text_column=instruction", "#text_column=output", tmp_path / "d"
    assert read(pairs + one, pairs + other, pairs + one) == ["ask", "tell"]
    assert read(f"{folder}{one}", f"{folder}{other}", text) == ["ask", "prose", "tell"]


def test_a_files_own_options_win_over_its_folders_in_either_order(write, tmp_path):
    old = write("old.csv", "a,b\nx,نص\n".encode("cp1256")) + "#encoding=cp1256&text_column=b"
    write("new.txt", "prose")
    assert sorted(read(tmp_path, old)) == sorted(read(old, tmp_path)) == ["prose", "نص"]


def test_outputs_and_a_store_inside_the_corpus_are_passed_over(write, tmp_path):
    write("corpus/a.json", '["one"]')
    write("corpus/history/report.json", '["two"]')
    folder = tmp_path / "corpus"
    before = fingerprint([str(folder)], DEFAULTS)
    for name in "merged", "compared", "retrained":
        shutil.copytree(FORMAT1 / name, folder / "out" / name, symlinks=True)
    shutil.copytree(FORMAT1 / "store", folder, dirs_exist_ok=True)
    write(f"corpus/active/{'a' * 32}", "")
    write(f"corpus/digests/{'a' * 64}.{'b' * 32}.tmp", "")
    assert fingerprint([str(folder)], DEFAULTS) == before
    assert read(f"{folder}/**/*.json") == read(f"{folder}/**") == ["one", "two"]
    write("corpus/out/merged/mine.txt", "three")
    assert read(folder) == ["one", "two", "three"]
    trained = shutil.copy(FORMAT1 / "trained.model", folder)
    assert len(listing([str(folder)], DEFAULTS, [trained]).files) == 3


def test_the_fingerprint_is_the_one_that_histories_hold():
    file = DataFile("s3://bucket/a.csv", 3, '"etag"', "csv", "utf-8", "body")
    assert Listing([file], []).fingerprint == "92a45e26e867c86e0de654696058dda1078a5c705dacc7368478277ef8322fb0"


def test_text_from_python(tmp_path, write):
    store, texts = Store(str(tmp_path / "store")), ["سطر أول", "and/or", "two\nlines", "你好"]
    expected = ["سطر أول", "and/or", "two", "lines", "你好"]
    for data in (
        texts,
        iter(texts),
        io.StringIO("\n".join(texts)),
        ({"text": text} for text in texts),
        dataset(*texts),
        dataset(*texts).to_iterable_dataset(),
        dataset(*texts).with_format("numpy"),
        datasets.DatasetDict(train=dataset(*texts), test=dataset("no")),
    ):
        assert read(*as_sources(data, store)) == expected
    assert read(*as_sources(dataset(*texts).select([3, 0]), store)) == ["你好", "سطر أول"]
    assert read(*as_sources(dataset("x"), store, ReadOptions(text_column="title"))) == ["a title"]
    assert read(*as_sources([write("a.txt", "file"), dataset("rows")], store)) == ["file", "rows"]
    assert read(*as_sources(tmp_path.glob("*.txt"), store)) == ["file"]
    assert read(*as_sources(texts, store, ReadOptions(encoding="cp1256")), encoding="cp1256") == expected
    assert read(*as_sources(texts, store, ReadOptions(data_format="csv")), data_format="csv") == expected


@pytest.mark.parametrize(
    ("data", "expected"),
    [([], "no text"), (["one two", 3, "four five"], "item 1"), (b"bytes", "from a bytes"), (7, "from a int")],
)
def test_bad_data_from_python(data, expected, tmp_path):
    with pytest.raises(TokengraftError, match=expected):
        as_sources(data, Store(str(tmp_path)))


def test_a_mistyped_path_in_a_list_is_not_taken_for_text(write, tmp_path):
    with pytest.raises(TokengraftError, match="does not exist"):
        read(*as_sources([write("a.txt", "text"), "no such file.txtt"], Store(str(tmp_path))))


def test_the_fingerprint_notices_any_edit(write, tmp_path):
    path = Path(write("a.txt", "one"))
    before, first = path.stat(), fingerprint([str(tmp_path)], DEFAULTS)
    assert fingerprint([str(tmp_path)], DEFAULTS) == first
    path.write_text("two")
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    second = fingerprint([str(tmp_path)], DEFAULTS)
    write("b.txt", "three")
    assert len({first, second, fingerprint([str(tmp_path)], DEFAULTS)}) == 3


def test_s3(s3, tmp_path):
    write_whole(f"{s3}/text/a.txt.gz", gzip.compress(b"one\n"))
    write_whole(f"{s3}/text/deep/b.jsonl", b'{"text": "two"}')
    dataset("three").to_parquet(tmp_path / "c.parquet")
    write_whole(f"{s3}/text/deep/c.parquet", tmp_path / "c.parquet")
    datasets.DatasetDict(train=dataset("four"), test=dataset("no")).save_to_disk(tmp_path / "saved")
    fs, path = filesystem(s3)
    fs.put(str(tmp_path / "saved"), f"{path}/saved", recursive=True)
    assert read(f"{s3}/text/", f"{s3}/saved") == ["one", "two", "three", "four"]
    assert read(f"{s3}/text/**/*.jsonl") == ["two"]
    with pytest.raises(TokengraftError, match="does not exist"):
        read(f"{s3}/absent")

    first = fingerprint([f"{s3}/text"], DEFAULTS)
    assert fingerprint([f"{s3}/text"], DEFAULTS) == first
    listed = listing([f"{s3}/text"], DEFAULTS).files
    write_whole(f"{s3}/text/deep/b.jsonl", b'{"text": "TWO"}')
    with pytest.raises(TokengraftError, match="changed while it was being read"):
        list(read_each(listed, read_blocks))
    assert fingerprint([f"{s3}/text"], DEFAULTS) != first
