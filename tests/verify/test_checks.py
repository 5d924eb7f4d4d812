import json
import shutil

import pytest
from small_models import SMOL, T5, adapt, editing, llama

from tokengraft import Tokenizer
from tokengraft.model.checkpoint import Checkpoint

MODEL, JSON, CONFIG = "tokenizer.model", "tokenizer.json", "tokenizer_config.json"


def causes(result):
    verdict = json.loads(result.out)
    assert verdict["ok"] == (result.status == 0) == (not verdict["faults"])
    assert all(fault["cause"] in result.err for fault in verdict["faults"])
    return " | ".join(fault["cause"] for fault in verdict["faults"])


@pytest.mark.parametrize("repo", [SMOL, T5, "openai-community/gpt2", "google-bert/bert-base-uncased"])
def test_published_models_pass(cli, hub_model, repo):
    assert cli("verify", hub_model(repo), "--json").json["ok"]


def test_published_model_files_pass_with_warnings_for_their_flaws(cli, mistral, shared):
    assert cli("verify", mistral, "--strict").status == 0
    assert cli("verify", shared / "bases/llm-jp.model").status == 0
    warned = cli("verify", shared / "bases/internlm.model", "--json").json["warnings"]
    assert [warning["check"] for warning in warned] == ["dead pieces", "tied scores"]
    assert cli("verify", shared / "bases/internlm.model", "--strict").status == 1


def test_a_result_passes_with_its_report_and_without(cli, base, result, foreign):
    for folder in (result, foreign):
        verdict = cli("verify", folder, "--original", base, "--strict", "--json").json
        assert {"promises", "new rows", "tokenizer.json against tokenizer.model"} <= set(verdict["checks"])


def last_new(proto):
    return min((entry for entry in proto.pieces if entry.score > -1e8), key=lambda entry: entry.score)


def tie_scores(proto):
    for entry in proto.pieces[-2000:]:
        entry.score = -1e9


# The file to damage, how, and what the message must say.
FAULTS = {
    "a piece with no path": (MODEL, lambda m: setattr(last_new(m), "piece", "▁قسطنطينية"), "Dead pieces"),
    "a duplicate": (MODEL, lambda m: setattr(last_new(m), "piece", "▁the"), "duplicate pieces"),
    "tied scores": (MODEL, tie_scores, "tied scores"),
    "two at one id": (JSON, lambda d: d["model"]["vocab"].update(qqq=500), "share an id"),
    "merges out of order": (JSON, lambda d: d["model"]["merges"].reverse(), "order of merges"),
    "merges lost": (JSON, lambda d: d["model"].update(merges=d["model"]["merges"][:-500]), "never make some pieces"),
    "another normalizer": (JSON, lambda d: d["normalizer"]["normalizers"].pop(0), "on plain text"),
    "no vocabulary": (JSON, lambda d: d.pop("model"), "tokenizer.json is damaged"),
    "an added token with no id": (JSON, lambda d: d["added_tokens"][0].pop("id"), "tokenizer.json are damaged"),
    "added tokens as a list": (CONFIG, lambda c: c.update(added_tokens_decoder=[1]), "are damaged"),
    "a config of another size": ("config.json", lambda c: c.update(vocab_size=8064), "config.json 8,064"),
    "a token with no row": (
        CONFIG,
        lambda c: c.update(added_tokens_decoder={"8000": {"content": "<pad>"}}),
        "the tokenizer has 8,001 ids",
    ),
    "an added token over a piece": (
        CONFIG,
        lambda c: c.update(added_tokens_decoder={"7000": {"content": "<pad>"}}),
        "added tokens at the ids of other pieces",
    ),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_each_fault_is_named_without_a_base_or_a_report(cli, foreign, fault):
    name, damage, cause = FAULTS[fault]
    with editing(foreign / name) as value:
        damage(value)
    assert cause in causes(cli("verify", foreign, "--json"))


def test_files_saved_on_windows_pass(cli, base, foreign):
    for name in (JSON, CONFIG, "config.json", "chat_template.jinja"):
        (foreign / name).write_bytes(b"\xef\xbb\xbf" + (foreign / name).read_bytes().replace(b"\n", b"\r\n"))
    assert cli("verify", foreign, "--original", base, "--strict").status == 0


def test_a_stale_tokenizer_json_or_model(cli, foreign, small):
    shutil.copy(small, foreign / MODEL)
    result = cli("verify", foreign)
    assert result.status == 1 and "tokenizer.json disagrees with tokenizer.model on which piece" in result.err
    assert "(300, such as" in result.out


def test_a_cut_file_is_a_fault_and_no_crash(cli, foreign):
    for name in ("model.safetensors", CONFIG, JSON, MODEL):
        (foreign / name).write_bytes((foreign / name).read_bytes()[:-9])
        assert "damaged" in causes(cli("verify", foreign, "--json"))


@pytest.mark.parametrize(("rows", "fits"), [(7999, False), (8064, True), (9000, False), (16000, False)])
def test_a_matrix_may_be_padded_but_not_of_another_size(cli, small, tmp_path, rows, fits):
    assert ("sizes differ" in causes(cli("verify", llama(tmp_path, small, vocab_size=rows), "--json"))) != fits


def test_a_lost_chat_template_is_noticed_by_the_base_the_report_or_the_last_token(cli, base, result, foreign):
    (foreign / "chat_template.jinja").unlink()
    assert "chat template is lost" in causes(cli("verify", foreign, "--original", base, "--json"))
    shutil.copy(result / "report.json", foreign)
    assert "chat template is lost" in causes(cli("verify", foreign, "--json"))
    (foreign / "report.json").unlink()
    with editing(foreign / CONFIG) as config:
        config["eos_token"] = "<|im_end|>"
    assert "chat template is lost" in causes(cli("verify", foreign, "--json"))


def test_rows_that_were_never_reset(cli, base, foreign):
    shutil.copy(base / "model.safetensors", foreign)
    assert "lm_head.weight still has the base's rows" in causes(cli("verify", foreign, "--original", base, "--json"))


def test_overwriting_slots_the_usual_way_breaks_promises(cli, small, tmp_path):
    with editing(shutil.copy(small, tmp_path / "theirs.model")) as proto:
        slots = [entry for entry in proto.pieces if "一" <= entry.piece <= "龥"]
        for rank, (entry, piece) in enumerate(zip(slots, ["لم", "من", "20", "qz"], strict=False)):
            entry.piece, entry.score = piece, -40_000 - rank
    assert cli("verify", tmp_path / "theirs.model").status == 0
    found = causes(cli("verify", tmp_path / "theirs.model", "--original", small, "--json"))
    assert "join digits" in found and "outside the target scripts" in found


def test_named_languages_win_over_the_report(cli, base, result):
    found = causes(cli("verify", result, "--original", base, "--replacement-languages", "cyrillic", "--json"))
    assert "A promise is broken: protected pieces were replaced" in found


def test_a_byte_level_folder(cli, hub_model, shared, tmp_path):
    from huggingface_hub import hf_hub_download

    folder = adapt(hub_model(SMOL), shared / "corpora/ar.test.txt", tmp_path / "ar", "--grow", 100)
    for name in ("vocab.json", "merges.txt"):
        shutil.copy(hf_hub_download(SMOL, name), folder)
    with editing(folder / JSON) as document:
        document["model"]["vocab"]["Ġqqqzzz"] = 49252
    found = causes(cli("verify", folder, "--json"))
    for cause in ("Dead pieces", "vocab.json is a stale copy", "merges.txt is a stale copy", "sizes differ"):
        assert cause in found


def test_what_is_no_model_gets_a_message(cli, tmp_path):
    assert "neither a tokenizer.json" in cli("verify", tmp_path).err
    assert "does not exist" in cli("verify", tmp_path / "nowhere").err


def test_a_step_that_save_pretrained_drops_is_named_with_a_text_that_shows_it(cli, hub_model, tmp_path):
    from transformers import AutoTokenizer

    AutoTokenizer.from_pretrained(hub_model(SMOL)).save_pretrained(tmp_path)
    faults = json.loads(cli("verify", tmp_path, "--original", SMOL, "--json").out)["faults"]
    assert faults[0]["cause"] == "tokenizer.json lost the pre-tokenizer step Digits, so some text gets other ids"
    before, after = Tokenizer.load(SMOL), Tokenizer.load(tmp_path)
    assert all(before.encode(text) != after.encode(text) for text in faults[0]["examples"])


def test_a_hub_id_with_no_owner_has_its_weights_read(hub_model):
    assert Checkpoint(hub_model("gpt2")).tables[0].tensor.rows == 50257
