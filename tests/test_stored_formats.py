"""What the first release stored still opens. The files are in data/format1."""

import json
import shutil

import pytest
from support import ROOT

from tokengraft import BigramCounts, Tokenizer, WordCounts
from tokengraft.output.history import History
from tokengraft.report.models import Report
from tokengraft.report.page import render
from tokengraft.report.summary import summary_lines

STORED = ROOT / "tests/data/format1"
GOAL = ("--replacement-languages", "Cyrillic", "--grow", 20)


@pytest.fixture
def stored(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(STORED, tmp_path / "stored", symlinks=True))
    return tmp_path / "stored"


@pytest.mark.parametrize("name", ["base", "byte-base", "merged", "compared/byte-base", "retrained/versions/2"])
def test_a_report_is_read_whole_and_shown(name):
    files = {path.name: path.read_bytes() for path in (STORED / name).iterdir()}
    report = Report(**(document := json.loads(files["report.json"])))
    assert report.model_dump(mode="json") == document
    size = f"{document['vocabulary_size']:,}"
    assert size in summary_lines(report)[0] and size.encode() in render(report, files)


@pytest.mark.parametrize(
    ("base", "trained", "result"), [("base", "trained.model", "merged"), ("byte-base", "trained.json", "byte-merged")]
)
def test_a_trained_file_merges_over_its_earlier_result_to_the_same_ids(stored, cli, base, trained, result):
    text = (stored / "corpus/b.txt").read_text("utf-8")
    report = cli("merge", "--original", base, "--new", trained, *GOAL, "--output", result, "--json").json
    assert Tokenizer.load(result).encode(text) == Tokenizer.load(STORED / result).encode(text)
    assert json.loads((STORED / result / "report.json").read_bytes()).keys() <= report.keys()


def test_saved_counts_load_and_train(stored, cli):
    words = WordCounts.load("words.counts")
    assert words == WordCounts((stored / "corpus/a.txt").read_text("utf-8").split())
    assert BigramCounts.load("bigrams.counts") == BigramCounts.from_words(words)
    for base in ("base", "byte-base"):
        options = ("--original", base, "--training-data", "words.counts", "--output-prefix", "again")
        assert cli("train", *options, *GOAL, "--json").json["pieces"] > 60


def test_a_recipe_loads():
    from tokengraft.scratch.recipe_file import load_recipe

    assert load_recipe(str(STORED / "recipe.toml")).vocab_size == 25_000


def test_a_history_is_listed_pruned_for_and_continued(stored, cli, prefect_server):
    assert [one["changed_ids"] for one in cli("versions", "retrained", "--json").json["versions"]] == [None, 9]
    pinned = {path for pin in stored.glob("store/pins/*") for path in json.loads(pin.read_bytes())["paths"]}
    assert cli("store", "--store", "store", "--prune", "--json").json["outputs"] == ["/srv/example/retrained"]
    assert pinned and all((stored / "store" / path).exists() for path in pinned)

    (stored / "corpus/c.txt").write_text((stored / "corpus/b.txt").read_text("utf-8").replace("\n", " .\n"), "utf-8")
    assert cli("retrain", "settings.toml", "--json").json["bases"][0]["version"] == 3
    history = History("retrained")
    assert history.versions[2].previous == 2
    for version in history.versions:
        history.require_intact(version)
