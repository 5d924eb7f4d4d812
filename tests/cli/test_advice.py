"""What a run says, and the cause that a refusal gives, are true of the case at hand."""

import json
import shutil

import pytest
from grafting import ARABIC, vocabulary_at
from small_models import cut_down, editing
from support import ROOT

from tokengraft.vocab.slots import no_slots_error

BYTE_BASE = ROOT / "tests/data/format1/byte-base"


@pytest.fixture(scope="module")
def base(mistral, tmp_path_factory):
    return cut_down(mistral, tmp_path_factory.mktemp("base") / "base.model")


@pytest.fixture
def train(cli, base, tmp_path):
    def run(*options, original=base):
        return cli(
            "train",
            "--original",
            original,
            "--training-data",
            ARABIC,
            "--output-prefix",
            tmp_path / "new",
            "--json",
            *options,
        )

    return run


@pytest.fixture
def merge(cli, base, tmp_path):
    return lambda *options: cli(
        "merge", "--original", base, "--new", tmp_path / "new.model", "--output", tmp_path / "out", "--json", *options
    )


@pytest.mark.parametrize("option", [("--min-piece-count", 20), ("--add-special-tokens", "<|a|>", "<|b|>")])
def test_train_counts_the_pieces_that_merge_keeps(train, merge, option):
    trained = train("--grow", 200, *option).json
    assert 0 < trained["pieces"] == merge("--grow", 200).json["pieces"]["new"] < 200
    assert f"{200 - trained['pieces']} more pieces" in " ".join(trained["notes"])


def test_training_is_not_lost_to_too_high_a_count(train, merge):
    assert train("--grow", 50, "--min-piece-count", 10**6).json["pieces"] == 0
    assert merge("--grow", 50, "--min-piece-count", 1).json["pieces"]["new"] == 50


def test_the_ends_of_each_list_of_terms_are_shown(train, merge, tmp_path):
    (tmp_path / "tokens.md").write_text("```text\n" + "".join(f"TOKEN-{n}\n" for n in range(7)) + "```\n")
    (tmp_path / "pieces.csv").write_text("term,uses\nمستشفيات,3\nالمجموع,3\n", encoding="utf-8")
    trained = train("--grow", 60, "--add-tokens", tmp_path / "tokens.md", "--add-pieces", tmp_path / "pieces.csv").json
    for said in (" ".join(trained["notes"]), " ".join(merge("--grow", 60).json["notes"])):
        assert "--add-tokens: 9 ('```text', 'TOKEN-0', 'TOKEN-1', ..., 'TOKEN-5', 'TOKEN-6', '```')" in said
        assert "--add-pieces: 2 ('مستشفيات', 'المجموع')" in said


def test_a_keep_text_that_forbids_every_piece_is_named(train):
    assert "the rules and the keep text" in train("--grow", 20, "--keep-text", ARABIC).err


def test_a_keep_text_that_needs_every_freed_piece_is_named(train, base, tmp_path):
    hebrew = [text for text in vocabulary_at(base).texts if any("\u0590" < char < "\u05ff" for char in text)]
    (tmp_path / "keep.txt").write_text("\n".join(hebrew), encoding="utf-8")
    said = train("--replacement-languages", "Hebrew", "--keep-text", tmp_path / "keep.txt").err
    assert f"need all {len(hebrew)} of those pieces" in said


def test_characters_that_a_base_cannot_spare_are_named(base, tmp_path):
    with editing(shutil.copy(base, tmp_path / "base.model")) as proto:
        proto.trainer_spec.byte_fallback = False
        del proto.pieces[3:259]
    assert "only single characters" in str(no_slots_error(vocabulary_at(tmp_path / "base.model"), ["Han"]))


def test_growing_is_advised_only_to_a_base_that_can(train, base, tmp_path):
    assert "--grow" in train("--replacement-languages", "Ogham").err
    (folder := tmp_path / "fixed").mkdir()
    shutil.copy(base, folder / "tokenizer.model")
    (folder / "config.json").write_text(json.dumps({"image_token_id": 8000}))
    assert "--grow cannot be used" in train("--grow", 9, original=folder).err
    said = train("--replacement-languages", "Ogham", original=folder).err
    assert "frees no slot" in said and "--grow" not in said
