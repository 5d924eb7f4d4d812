import shutil

import pytest
from sentencepiece import SentencePieceProcessor
from small_models import T5, TEMPLATE, adapt, contents
from support import module


def saved_by_transformers(folder, output, *added):
    tokenizer = module("transformers").AutoTokenizer.from_pretrained(folder)
    tokenizer.add_tokens(list(added), special_tokens=True)
    tokenizer.save_pretrained(output)
    return output


@pytest.fixture
def tuned(result, tmp_path):
    folder = saved_by_transformers(result, tmp_path / "tuned")
    for name in ("config.json", "model.safetensors"):
        shutil.copy(result / name, folder)
    return folder


def test_what_save_pretrained_drops_is_noticed_and_restored(cli, result, tuned):
    assert "tokenizer.model is missing" in cli("verify", tuned).err
    (tuned / "chat_template.jinja").unlink()
    before = contents(tuned)
    assert cli("verify", tuned, "--restore", "--from", result, "--json").json["ok"]
    restored = {"tokenizer.model": (result / "tokenizer.model").read_bytes(), "chat_template.jinja": TEMPLATE.encode()}
    assert contents(tuned) == before | restored
    assert "Nothing needed restoring" in cli("verify", tuned, "--restore", "--from", result).out


def test_the_model_file_is_rebuilt_from_the_base_and_never_copied_stale(cli, base, result, shared, tmp_path):
    tuned = saved_by_transformers(result, tmp_path / "tuned", "<pad>")
    assert cli("verify", tuned, "--restore", "--original", base, "--json").json["restored"] == ["tokenizer.model"]
    lines = (shared / "corpora/ar.test.txt").read_text(encoding="utf-8").splitlines()
    lost, rebuilt = (SentencePieceProcessor(model_file=str(place / "tokenizer.model")) for place in (result, tuned))
    assert rebuilt.encode(lines) == lost.encode(lines)


def test_a_grown_unigram_model_is_rebuilt_past_its_sentinels(cli, hub_model, shared, tmp_path):
    folder = adapt(hub_model(T5), shared / "corpora/ar.test.txt", tmp_path / "t5", "--grow", 100)
    whole = contents(folder)
    for path in folder.glob("*.model"):
        path.unlink()
    assert cli("verify", folder, "--restore").status == 0
    assert contents(folder) == whole


def test_a_folder_with_only_weights_needs_its_own_tokenizer(cli, base, result, tuned):
    for path in [*tuned.glob("tokenizer*"), *tuned.glob("chat*")]:
        path.unlink()
    assert "--from" in cli("verify", tuned, "--restore", "--original", base).err
    assert cli("verify", tuned, "--restore", "--from", result, "--original", base).status == 0
    assert contents(tuned).items() <= contents(result).items()


def test_another_models_tokenizer_is_refused(cli, tuned, shared):
    before = contents(tuned)
    result = cli("verify", tuned, "--restore", "--from", shared / "bases/internlm.model")
    assert result.status == 1 and "nothing was restored" in result.err
    assert contents(tuned) == before
