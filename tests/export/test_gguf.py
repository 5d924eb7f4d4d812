import argparse
import json
import shutil
import subprocess
from pathlib import Path

import pytest
from gguf import GGUFReader, TokenType
from sentencepiece import SentencePieceProcessor
from small_models import TEMPLATE, adapt, editing
from support import program


def llama_tokenize(gguf, text, *options):
    argv = [program("llama-tokenize"), "-m", gguf, "--stdin", "--ids", "--no-escape", "--log-disable", *options]
    return json.loads(subprocess.run(argv, input=text.encode(), capture_output=True, check=True).stdout)


@pytest.fixture(scope="module")
def texts(shared):
    paths = (shared / "corpora/ar.test.txt", shared / "corpora/keep/en.txt", Path(argparse.__file__))
    return [path.read_text(encoding="utf-8")[:30_000] for path in paths] + [" \t中文 é 🙂  \r\n\\n "]


@pytest.mark.parametrize("options", [[], ["--phrases"]])
def test_llama_cpp_gives_sentencepieces_ids(cli, mistral, shared, texts, tmp_path, options):
    goal = ["--replacement-languages", "CJK_merged", "--grow", 200, *options]
    folder = adapt(mistral, shared / "corpora/ar.test.txt", tmp_path / "ar", *goal)
    assert cli("gguf", folder, "--output", tmp_path / "ar.gguf").status == 0
    model = SentencePieceProcessor(model_file=str(folder / "tokenizer.model"))
    used = set(model.encode(texts[0]))
    assert max(used) >= 32000 and any("▁" in piece[1:].strip("▁") for piece in model.id_to_piece([*used])) == bool(
        options
    )
    for text in texts:
        assert llama_tokenize(tmp_path / "ar.gguf", text, "--no-bos", "--no-parse-special") == model.encode(text)


def test_a_base_with_no_dummy_prefix_and_with_user_defined_pieces(cli, shared, texts, tmp_path):
    base = shared / "bases/internlm.model"
    assert cli("gguf", base, "--output", tmp_path / "base.gguf").status == 0
    model = SentencePieceProcessor(model_file=str(base))
    for text in texts:
        assert llama_tokenize(tmp_path / "base.gguf", text, "--no-bos", "--no-parse-special") == model.encode(text)


@pytest.fixture
def chat(mistral, tmp_path):
    shutil.copy(mistral, tmp_path / "tokenizer.model")
    added = {"32000": {"content": "<|im_end|>", "special": True}}
    config = {
        "added_tokens_decoder": added,
        "eos_token": "<|im_end|>",
        "add_bos_token": True,
        "chat_template": TEMPLATE,
    }
    (tmp_path / "tokenizer_config.json").write_text(json.dumps(config))
    (tmp_path / "config.json").write_text('{"vocab_size": 32064}')
    return tmp_path


def test_added_tokens_padding_and_the_chat_template_come_along(cli, chat):
    assert cli("gguf", chat, "--output", chat / "vocabulary.gguf").status == 0
    assert llama_tokenize(chat / "vocabulary.gguf", "the<|im_end|>") == [1, 272, 32000]
    fields = GGUFReader(chat / "vocabulary.gguf").fields
    assert fields["tokenizer.chat_template"].contents() == TEMPLATE
    assert fields["tokenizer.ggml.eos_token_id"].contents() == 32000
    assert fields["tokenizer.ggml.token_type"].contents()[32000:] == [TokenType.CONTROL] + 63 * [TokenType.UNUSED]


def test_a_config_cannot_overwrite_a_piece(cli, chat):
    with editing(chat / "tokenizer_config.json") as config:
        config["added_tokens_decoder"]["500"] = {"content": "<pad>"}
    assert "'<pad>' at id 500" in cli("gguf", chat, "--output", chat / "vocabulary.gguf").err
    assert not (chat / "vocabulary.gguf").exists()


def test_it_replaces_only_a_gguf_without_weights(cli, chat):
    path = chat / "model.gguf"
    assert cli("gguf", chat, "--output", path).status == 0
    first = path.read_bytes()
    assert cli("gguf", chat, "--output", path).status == 0 and path.read_bytes() == first
    path.write_bytes(weighty := first[:8] + (291).to_bytes(8, "little") + first[16:])
    assert cli("gguf", chat, "--output", path).status == 1 and path.read_bytes() == weighty


def test_a_unigram_tokenizer_is_refused(cli, shared, tmp_path):
    assert "this one is Unigram" in cli("gguf", shared / "bases/llm-jp.model", "--output", tmp_path / "a.gguf").err
