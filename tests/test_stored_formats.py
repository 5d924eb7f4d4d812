"""What earlier releases stored still opens. The files are in data/format1 and data/format2."""

import json
import shutil

import pyarrow as pa
import pytest
from support import ROOT

from tokengraft import BigramCounts, Tokenizer, WordCounts
from tokengraft.adapt.learn.trained import read_learnt
from tokengraft.output.history import History
from tokengraft.report.models import Report
from tokengraft.report.page import render
from tokengraft.report.summary import details
from tokengraft.results.base import read_id_map
from tokengraft.vocab.load import load_vocabulary
from tokengraft.vocab.source import fetch_tokenizer

STORED = ROOT / "tests/data/format1"
SECOND = ROOT / "tests/data/format2"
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
    assert size in details(report)[0] and size.encode() in render(report, files)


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


@pytest.fixture
def second(tmp_path, monkeypatch):
    """With the bases and the corpus that it was made from."""
    folder = shutil.copytree(SECOND, tmp_path / "second")
    for name in ("base", "byte-base", "corpus"):
        shutil.copytree(STORED / name, folder / name)
    monkeypatch.chdir(folder)
    return folder


def test_counts_with_spacing_load_and_train_as_their_text_does(second, cli):
    assert pa.ipc.open_file("words.counts").schema.metadata[b"tokengraft.format"] == b"2"
    assert WordCounts.load("words.counts") == WordCounts((second / "corpus/a.txt").read_text("utf-8").split())
    for source, prefix in (("words.counts", "counted"), ("corpus/a.txt", "read")):
        assert (
            cli("train", "--original", "byte-base", "--training-data", source, "--output-prefix", prefix, *GOAL).status
            == 0
        )
    assert (second / "counted.json").read_bytes() == (second / "read.json").read_bytes()


@pytest.mark.parametrize(
    ("base", "trained", "result"), [("base", "trained.model", "merged"), ("byte-base", "trained.json", "byte-merged")]
)
def test_a_trained_file_with_tokens_and_a_least_count_merges_to_the_same_ids(second, cli, base, trained, result):
    vocabulary = load_vocabulary(fetch_tokenizer(trained))
    note, metadata = json.loads(vocabulary.note()), read_learnt(vocabulary).metadata
    assert (
        note["format"] == 2
        and metadata.model_dump(mode="json", exclude_unset=True) | {"first_id": note["first_id"]} == note
    )
    report = cli("merge", "--original", base, "--new", trained, *GOAL, "--output", "again", "--json").json
    earlier = json.loads((second / result / "report.json").read_bytes())
    assert Report(**earlier).model_dump(mode="json", exclude_unset=True) == earlier
    assert (
        earlier["pieces"].items() <= report["pieces"].items()
        and report["added_tokens"] == earlier["added_tokens"] != {}
    )
    text = (second / "corpus/b.txt").read_text("utf-8")
    assert Tokenizer.load("again").encode(text) == Tokenizer.load(result).encode(text)


def test_a_trimming_is_read_whole_shown_and_verified(second, cli):
    files = {path.name: path.read_bytes() for path in (second / "trimmed").iterdir()}
    report = Report(**(document := json.loads(files["report.json"])))
    assert report.model_dump(mode="json", exclude_unset=True) == document and document["format"] == 1
    assert "from 450 to 301 ids" in details(report)[0] and b"301" in render(report, files)
    assert len(read_id_map(files["id_map.csv"])) == 301
    assert cli("verify", "trimmed", "--original", "byte-base").status == 0


def test_a_store_with_stage_results_is_read_used_and_pruned(second, cli, prefect_server):
    from tokengraft.tasks.run import StoreResults

    records, results = list((second / "store/results").iterdir()), StoreResults(location=str(second / "store"))
    assert len(records) == 14 and all(results.read_path(path.name) == path.read_bytes() for path in records)
    keep = ("--keep-languages", "Latin", "--keep-text", "corpus/b.txt")
    assert cli("trim", "--original", "byte-base", *keep, "--output", "trimmed", "--store", "store").status == 0
    assert (second / "trimmed/id_map.csv").read_bytes() == (SECOND / "trimmed/id_map.csv").read_bytes()
    assert cli("store", "--store", "store", "--prune").status == 0
    assert not [path for path in (second / "store").rglob("*") if path.is_file()]


def test_a_lineage_and_the_roles_of_config_values_are_read_whole_verified_and_handed_on(trim, cli, tmp_path):
    chained, base = ROOT / "tests/data/lineage1/chained", shutil.copytree(STORED / "byte-base", tmp_path / "base")
    shutil.copy(chained.with_name("base-config.json"), base / "config.json")
    report = Report(**(document := json.loads((chained / "report.json").read_bytes())))
    assert report.model_dump(mode="json") == document
    assert (verdict := cli("verify", chained, "--original", base)).status == 0, verdict.out

    again = trim(chained, text=["a"])  # refused, if the role of anchor_id were not found
    lineage = json.loads((again / "report.json").read_bytes())["lineage"]
    assert lineage[:2] == document["lineage"] and [step["kind"] for step in lineage] == ["adapt", "trim", "trim"]
    old, new = (json.loads((folder / "config.json").read_bytes())["anchor_id"] for folder in (chained, again))
    assert read_id_map((again / "id_map.csv").read_bytes())[new] == old != new
