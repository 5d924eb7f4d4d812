"""tiktoken's rank files and tekken.json, in and out, as tiktoken and mistral-common read them."""

import json
import shutil
import unicodedata

import pytest
from ranked_bases import SIZE, json_ids, mistral_ids, new_ids, notes, pattern_in, real_text, tiktoken_ids
from real_bases import LLAMA3_PATTERN, QWEN_PATTERN, first_ranks
from small_models import adapt, editing
from transformers import AutoTokenizer

from tokengraft import Tokenizer

RANKS = "original/tokenizer.model"
FREE = ("--replacement-languages", "CJK_merged", "Cyrillic", "placeholders")


def faults(result):
    return " | ".join(fault["cause"] for fault in json.loads(result.out)["faults"])


def test_llama_3s_own_rank_file_is_adapted_whole(llama3_ranks, shared, tmp_path):
    goal = ("--replacement-languages", "CJK_merged", "--vocab-size", 1000)
    folder = adapt(llama3_ranks, shared / "corpora/small/ti.train.txt", tmp_path / "ti", *goal)
    lines = real_text(shared, 400)
    ids = json_ids(folder, lines)
    assert ids == tiktoken_ids(folder / "tokenizer.model", LLAMA3_PATTERN, lines)
    assert len(new_ids(folder).intersection(i for line in ids for i in line)) > 800
    assert "given those of Llama 3" in notes(folder)
    loaded = AutoTokenizer.from_pretrained(folder)
    assert (len(loaded), loaded("Hello<|eot_id|>").input_ids) == (128256, [128000, 9906, 128009])


def test_qwens_rank_file_is_known_as_windows_saves_it_and_under_any_name(qwen_ranks, many_scripts, tmp_path):
    (tmp_path / "ranks").write_bytes(b"\xef\xbb\xbf" + qwen_ranks.read_bytes().replace(b"\n", b"\r\n") + b"\r\n")
    tokenizer = Tokenizer.load(tmp_path / "ranks")
    normalized = [unicodedata.normalize("NFC", line) for line in many_scripts]
    assert list(map(tokenizer.encode, many_scripts)) == tiktoken_ids(qwen_ranks, QWEN_PATTERN, normalized)
    assert tokenizer.encode("<|im_end|>") == [151645]


@pytest.mark.parametrize("goal", [(*FREE, "--vocab-size", 9000), ("--grow", 200), ("--grow", 200, "--join-marks")])
def test_a_rank_file_beside_tokenizer_json_is_written_again(cli, meta, tamil, many_scripts, tmp_path, goal):
    folder = adapt(meta, tamil, tmp_path / "ta", *goal)
    ids = json_ids(folder, many_scripts)
    assert ids == tiktoken_ids(folder / RANKS, pattern_in(folder), many_scripts)
    assert new_ids(folder).intersection(i for line in ids for i in line)
    assert "after the last rank" in notes(folder)
    assert cli("verify", folder, "--original", meta).status == 0
    shutil.copy(meta / RANKS, folder / RANKS)
    assert faults(cli("verify", folder, "--json")) == f"{RANKS} is a stale copy of the vocabulary"


def test_qwen_which_ignores_no_merge_agrees_with_its_rank_file(alibaba, tamil, many_scripts, tmp_path):
    folder = adapt(alibaba, tamil, tmp_path / "ta", "--grow", 200)
    lines = [unicodedata.normalize("NFC", line) for line in many_scripts]
    assert json_ids(folder, lines) == tiktoken_ids(folder / "qwen.tiktoken", QWEN_PATTERN, lines)


def test_an_unknown_rank_file_needs_its_pattern_and_the_remedy_works(cli, llama3_ranks, tamil, many_scripts, tmp_path):
    path = first_ranks(llama3_ranks, tmp_path / "tokenizer.model", SIZE)
    assert "holds no split pattern" in cli("analyze", path).err
    config = {"pat_str": LLAMA3_PATTERN, "added_tokens_decoder": {SIZE + 2: {"content": "<|endoftext|>"}}}
    (tmp_path / "tokenizer_config.json").write_text(json.dumps(config))
    tokenizer = Tokenizer.load(path)
    assert list(map(tokenizer.encode, many_scripts)) == tiktoken_ids(path, LLAMA3_PATTERN, many_scripts)
    assert tokenizer.encode("<|endoftext|>") == [SIZE + 2]
    assert cli("analyze", tmp_path, "--json").json["pieces"] == SIZE + 3


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda lines: [*lines, b"!!! 6000"], "line 6,001 is not a piece"),
        (lambda lines: [*lines, b"cXFx 7"], "line 6,001 repeats"),
        (lambda lines: lines[9:], "lacks 9 of the 256 bytes"),
        (lambda lines: [*lines, b"cXFx 900000000"], "have no piece"),
    ],
)
def test_a_damaged_rank_file_is_named(cli, meta, tmp_path, damage, cause):
    (tmp_path / "a.tiktoken").write_bytes(b"\n".join(damage((meta / RANKS).read_bytes().splitlines())))
    (tmp_path / "tokenizer_config.json").write_text(json.dumps({"pat_str": LLAMA3_PATTERN}))
    assert cause in cli("analyze", tmp_path).err


@pytest.mark.parametrize("shipped", ["file", "folder", "beside"])
def test_mistral_common_gives_the_ids_of_tokenizer_json(cli, nemo, tamil, many_scripts, tmp_path, shipped):
    base = {"file": shutil.copy(nemo, tmp_path / "v3.json"), "folder": nemo.parent, "beside": tmp_path / "base"}[
        shipped
    ]
    if shipped == "beside":
        Tokenizer.load(nemo).save(base)
    folder = adapt(base, tamil, tmp_path / "ta", *FREE, "--grow", 300)
    ids = json_ids(folder, many_scripts)
    assert ids == mistral_ids(folder / "tekken.json", many_scripts)
    assert min(new_ids(folder)) >= 1256 and max(i for line in ids for i in line) >= SIZE + 1000
    assert AutoTokenizer.from_pretrained(folder)("[INST]").input_ids == [1, 3]
    assert json.loads((folder / "tekken.json").read_bytes())["image"] == json.loads(nemo.read_bytes())["image"]
    assert cli("verify", folder, "--original", base).status == 0


def test_a_stale_tekken_json_is_a_fault_and_a_lost_one_is_restored(cli, nemo, tamil, tmp_path):
    folder = adapt(nemo, tamil, tmp_path / "ta", "--grow", 100)
    written = (folder / "tekken.json").read_bytes()
    with editing(folder / "tekken.json") as tekken:
        tekken["config"]["pattern"] = LLAMA3_PATTERN
    assert "have different split patterns" in faults(cli("verify", folder, "--json"))
    shutil.copy(nemo, folder)
    assert "tekken.json is a stale copy" in faults(cli("verify", folder, "--json"))
    (folder / "tekken.json").unlink()
    assert cli("verify", folder, "--restore", "--json").json["restored"] == ["tekken.json"]
    assert (folder / "tekken.json").read_bytes() == written


def test_merges_in_another_order_than_the_ids_are_a_fault(cli, meta, tmp_path):
    with editing(shutil.copytree(meta, tmp_path / "base") / "tokenizer.json") as document:
        merges = document["model"]["merges"]
        merges.append(merges.pop(0))
    assert "is a stale copy" in faults(cli("verify", tmp_path / "base", "--json"))


def test_the_commands_that_only_read_take_tekken_json(cli, nemo, tamil):
    tokens = sum(map(len, mistral_ids(nemo, tamil.read_text().splitlines())))
    assert cli("evaluate", "--tokenizer", nemo, "--test-text", tamil, "--json").json["tokens"] == tokens
    analysis = cli("analyze", nemo, "--json").json
    assert (analysis["pieces"], analysis["placeholders"]["slots"]) == (SIZE + 1000, 0)
    assert cli("verify", nemo).status == 0
