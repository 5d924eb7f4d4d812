"""Chains of adapt, trim and distill, each against its first base with the folders between them gone."""

import csv
import json
import shutil

import pytest
from small_models import SMOL, adapt, add_tensor, cut_down, editing, llama, tensors
from support import EXAMPLES, ROOT

from tokengraft.distill.stages import write_model
from tokengraft.errors import TokengraftError
from tokengraft.results.base import renumbered_table
from tokengraft.verify.checks import verify
from tokengraft.vocab.load import load
from tokengraft.vocab.source import fetch_tokenizer

ARABIC = EXAMPLES / "arabic.txt"


def report(folder):
    return json.loads((folder / "report.json").read_bytes())


def faults(folder, base):
    return [finding.cause for finding in verify(str(folder), str(base)).faults()]


def with_rows(base, folder, *goal):
    write_model(str(adapt(base, ARABIC, folder, *goal)), measure=False)
    return folder


@pytest.fixture(scope="module")
def base(mistral, tmp_path_factory):
    root = tmp_path_factory.mktemp("first")
    return llama(root / "base", cut_down(mistral, root / "small.model"))


@pytest.fixture(scope="module")
def adapted_then_trimmed(base, trim, tmp_path_factory):
    adapted = with_rows(base, tmp_path_factory.mktemp("chain") / "ar")
    trimmed = trim(adapted, "Latin", "Arabic", weights=True)
    assert not faults(trimmed, adapted)
    shutil.rmtree(adapted)
    return trimmed


def test_adapt_then_trim_remembers_the_base_and_the_new_ids(base, adapted_then_trimmed):
    folder = adapted_then_trimmed
    verdict = verify(str(folder), str(base))
    assert not verdict.faults() and {"promises", "trimming's promises", "new rows", "sliced rows"} <= {*verdict.checks}
    steps = report(folder)["lineage"]
    assert [(step["kind"], step["source"]) for step in steps] == [
        ("adapt", "base"),
        ("weights", "base"),
        ("trim", "ar"),
    ]
    with (folder / "replaced_ids.csv").open(encoding="utf-8") as table:
        rows = {int(row["id"]): row["new_piece"] for row in csv.DictReader(table)}
    assert len(rows) == 300 and sorted(rows) == report(folder)["new_ids"]
    assert rows.items() <= load(fetch_tokenizer(str(folder))).pieces.items()


def test_trim_then_adapt_then_trim_then_adapt(base, trim, tmp_path):
    first = trim(base, "Latin", "Arabic", "Cyrillic", weights=True)
    second = with_rows(first, tmp_path / "second", "--grow", 100, "--add-special-tokens", "<|x|>")
    assert (second / "id_map.csv").read_bytes() == (first / "id_map.csv").read_bytes()
    assert any("id_map.csv is carried over" in note for note in report(second)["notes"])
    assert not faults(second, base)
    third = trim(second, "Latin", "Arabic", weights=True)
    last = with_rows(third, tmp_path / "last", "--grow", 50)
    assert not faults(last, first) and not faults(last, third)
    for folder in first, second, third:
        shutil.rmtree(folder)
    assert not faults(last, base)
    tables = {"step1_id_map.csv", "step2_replaced_ids.csv", "id_map.csv", "replaced_ids.csv"}
    assert {path.name for path in last.glob("*.csv")} == tables

    (last / "step1_id_map.csv").unlink()
    assert any("step1_id_map.csv is missing" in cause for cause in faults(last, base))


def test_adapting_twice_in_other_scripts(base, tamil, tmp_path):
    first = adapt(base, ARABIC, tmp_path / "ar")
    second = adapt(first, tamil, tmp_path / "ta", "--replacement-languages", "Cyrillic", "--vocab-size", 60)
    shutil.rmtree(first)
    assert not faults(second, base)


def test_placeholders_that_became_pieces_may_be_trimmed_away(meta, trim, tmp_path):
    adapted = adapt(meta, ARABIC, tmp_path / "ar", "--replacement-languages", "placeholders")
    assert not faults(trim(adapted, "Latin"), meta)


def test_faults_are_found_through_a_chain(base, adapted_then_trimmed, tmp_path):
    def damaged():
        shutil.rmtree(tmp_path / "copy", ignore_errors=True)
        return shutil.copytree(adapted_then_trimmed, tmp_path / "copy")

    name, folder = "model.embed_tokens.weight", damaged()
    with (folder / "id_map.csv").open(encoding="utf-8") as table:
        kept = [int(row["old_id"]) for row in csv.DictReader(table)]
    add_tensor(folder, name, tensors(base)[name][kept])
    assert faults(folder, base) == [f"{name} still has the base's rows for the replaced ids"]
    add_tensor(folder, name, tensors(base)[name][: len(kept)].clone())
    assert f"The rows of {name} do not follow their tokens" in faults(folder, base)

    with editing((folder := damaged()) / "config.json") as config:
        config["eos_token_id"] = 1
    assert "A promise is broken: ids given by number do not follow their tokens" in faults(folder, base)

    with editing((folder := damaged()) / "report.json") as stored:
        stored["lineage"][0]["replacement_languages"] = ["Thai"]
    assert "A promise is broken: protected pieces were replaced" in faults(folder, base)


def test_the_hub_model_and_its_commit_outlast_a_trimming(hub_model, trim, tmp_path):
    from huggingface_hub import ModelCard, model_info

    trimmed = trim(adapt(hub_model(SMOL), ARABIC, tmp_path / "ar", "--grow", 100), "Latin", "Arabic")
    shutil.rmtree(tmp_path / "ar")
    first = report(trimmed)["lineage"][0]
    assert (first["source"], first["commit"]) == (SMOL, model_info(SMOL).sha)
    assert ModelCard.load(trimmed / "README.md").data.base_model == SMOL
    assert not faults(trimmed, SMOL)


def test_a_result_of_an_earlier_release_starts_a_lineage(base, trim, tmp_path):
    adapted = adapt(base, ARABIC, tmp_path / "ar")
    with editing(adapted / "report.json") as stored:
        for key in "lineage", "locations", "base_revision":
            del stored[key]
    assert not faults(trim(adapted, "Latin", "Arabic"), base)


@pytest.mark.parametrize("path", sorted((ROOT / "tests/data").rglob("report.json")), ids=lambda path: path.parent.name)
def test_every_stored_report_gives_its_steps(path):
    from tokengraft.results.base import lineage_in
    from tokengraft.vocab.source import ModelFolder

    kind = json.loads(path.read_bytes())["kind"]
    steps = lineage_in(ModelFolder(str(path.parent)))
    assert [step.kind for step in steps[-1:]] == ([] if kind == "comparison" else [kind])


@pytest.mark.parametrize("saved", ["id,new\n3,a\n4,b\n5,c\n", "\ufeffTitle\r\n\r\nID;new\r\n3;a\r\n;\r\n4;b\r\n5;c"])
def test_a_table_is_renumbered_however_it_was_saved(saved):
    table, ids = renumbered_table(saved.encode(), [0, 3, 5])
    assert (table.decode().lower().split(), ids) == (["id,new", "1,a", "2,c"], [1, 2])
    with pytest.raises(TokengraftError, match="column id first"):
        renumbered_table(saved.replace("3", "3.0").encode(), [0, 3, 5])
