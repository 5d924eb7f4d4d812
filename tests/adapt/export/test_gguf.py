import argparse
import json
import shutil
from ast import literal_eval
from pathlib import Path
from re import search
from unicodedata import normalize

import pytest
from gguf import GGUFReader, GGUFWriter, TokenType
from grafting import lines_of
from llama_cpp_runs import llama_tokenize
from ranked_bases import json_ids, new_ids, notes
from sentencepiece import SentencePieceProcessor
from small_models import SMOL, TEMPLATE, adapt, cut_down, editing
from support import EXAMPLES, module, program

from tokengraft import TokengraftError, Tokenizer
from tokengraft.adapt.graft.export import check_exportable
from tokengraft.vocab.export import llama_cpp
from tokengraft.vocab.export.gguf import PLACES
from tokengraft.vocab.load import load_vocabulary
from tokengraft.vocab.patterns import cuts, probes, splitter
from tokengraft.vocab.source import fetch_tokenizer

GPT2 = "openai-community/gpt2"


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


def test_it_replaces_only_a_gguf_of_ours(cli, chat):
    path = chat / "model.gguf"
    assert cli("gguf", chat, "--output", path).status == 0
    first = path.read_bytes()
    assert cli("gguf", chat, "--output", path).status == 0 and path.read_bytes() == first
    path.write_bytes(weighty := first[:8] + (291).to_bytes(8, "little") + first[16:])
    assert cli("gguf", chat, "--output", path).status == 1 and path.read_bytes() == weighty
    writer = GGUFWriter(path, "llama")  # a vocabulary as llama.cpp's converter begins it
    writer.add_name("theirs")
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.close()
    assert "did not write it" in cli("gguf", chat, "--output", path).err


def test_a_unigram_tokenizer_is_refused(cli, shared, tmp_path):
    assert "this one is Unigram" in cli("gguf", shared / "bases/llm-jp.model", "--output", tmp_path / "a.gguf").err


def llama_ids(cli, folder, lines):
    """And the command's notes."""
    said = cli("gguf", folder, "--output", folder / "vocabulary.gguf", "--json").json["notes"]
    ids = llama_tokenize(folder / "vocabulary.gguf", "\n".join(lines), "--no-bos", "--no-parse-special")
    return ids, " ".join(said)


@pytest.mark.parametrize(
    ("base", "name"), [("meta", "llama-bpe"), ("alibaba", "qwen2"), (SMOL, "smollm"), (GPT2, "gpt-2")]
)
def test_llama_cpp_gives_a_byte_level_results_ids(cli, request, hub_model, tamil, many_scripts, tmp_path, base, name):
    folder = adapt(
        hub_model(base) if "/" in base else request.getfixturevalue(base), tamil, tmp_path / "ta", "--grow", 200
    )
    lines = [normalize("NFC", line) for line in [*many_scripts, *probes()]]
    ids, said = llama_ids(cli, folder, lines)
    assert [ids] == json_ids(folder, ["\n".join(lines)]) and new_ids(folder).intersection(ids)
    assert f"pre-tokenizer {name}." in said and ("NFC" in said) == (name == "qwen2")
    assert "hash" not in notes(folder)


def test_tekken_gets_its_special_tokens_and_is_told_where_it_differs(cli, nemo, shared, tmp_path):
    lines = lines_of(shared / "corpora/fi.test.txt", 200)
    folder = adapt(nemo, shared / "corpora/fi.test.txt", tmp_path / "fi", "--grow", 100)
    ids, said = llama_ids(cli, folder, lines)
    assert [ids] == json_ids(folder, ["\n".join(lines)]) and "cut words at vowel signs" in said
    assert llama_tokenize(folder / "vocabulary.gguf", "[INST]") == [1, 3]


def test_qwen_with_marks_joined_is_qwen35(cli, alibaba, tamil, shared, tmp_path):
    folder = adapt(alibaba, tamil, tmp_path / "ta", "--grow", 200, "--join-marks")
    paths = (shared / "corpora/small/ta.test.txt", shared / "corpora/keep/en.txt")
    lines = [
        normalize("NFC", line) for path in paths for line in lines_of(path, 200) if not search("[\u200c\u200d]", line)
    ]
    ids, said = llama_ids(cli, folder, lines)
    assert [ids] == json_ids(folder, ["\n".join(lines)])
    assert "Ollama, for the models that it runs on its own engine, such as Qwen3" in notes(folder)
    assert "qwen35 also joins the marks of all other scripts" in said and "ZWJ" in said


def test_llama_3_with_marks_joined_is_k2_horizon_and_names_the_build(cli, meta, tamil, shared, tmp_path):
    folder = adapt(meta, tamil, tmp_path / "ta", "--grow", 200, "--join-marks")
    said = " ".join(cli("gguf", folder, "--output", tmp_path / "ta.gguf", "--json").json["notes"])
    assert GGUFReader(tmp_path / "ta.gguf").fields["tokenizer.ggml.pre"].contents() == "k2-horizon"
    assert "later than 9222" in said and "later than 9222" in notes(folder) and "ZWJ" not in said
    document = json.loads((folder / "tokenizer.json").read_bytes())
    ours, theirs = splitter(document), splitter(llama_cpp.builtin_for(document).document)
    lines = lines_of(shared / "corpora/small/ta.test.txt", 200)
    assert [cuts(ours, line) for line in lines] == [cuts(theirs, line) for line in lines]


def test_gpt_2_with_marks_joined_is_refused_before_the_corpus_is_read(hub_model):
    files = fetch_tokenizer(hub_model(GPT2))
    with pytest.raises(TokengraftError, match="none is this one with marks joined"):
        check_exportable(files, load_vocabulary(files), phrases=False, grow=9, join_marks=True, gguf=True)


def test_the_hashed_text_is_the_converters():
    source = Path(program("convert_hf_to_gguf.py")).with_name("conversion") / "base.py"
    assert literal_eval(search("chktxt = (.*)", source.read_text("utf-8"))[1]) == llama_cpp.HASHED_TEXT


def test_it_replaces_its_own_file_on_s3(cli, chat, s3):
    assert [cli("gguf", chat, "--output", f"{s3}/vocabulary.gguf").status for _ in range(2)] == [0, 0]


def test_a_run_that_changes_the_converters_hash_says_so(meta, shared, tmp_path):
    folder = adapt(meta, shared / "corpora/small/km.test.txt", tmp_path / "km", "--grow", 100)
    assert 'get_vocab_base_pre return the pre-tokenizer "llama-bpe"' in notes(folder)


def test_text_after_a_user_defined_piece_differs_and_the_command_says_so(cli, mistral, tmp_path):
    with editing(shutil.copy(mistral, tmp_path / "tokenizer.model")) as proto:
        proto.pieces.add(piece="<sep>", type=proto.pieces[0].USER_DEFINED)
    ids, said = llama_ids(cli, tmp_path, ["a<sep>b"])
    assert ids != SentencePieceProcessor(model_file=str(tmp_path / "tokenizer.model")).encode("a<sep>b")
    assert "after a user-defined piece" in said


@pytest.mark.parametrize(
    ("kind", "settings", "flags", "differs"),
    [
        ("model", {}, {}, False),
        ("model", {"legacy": False}, {}, True),
        ("model", {"legacy": False, "tokenizer_class": "LlamaTokenizer"}, {}, True),
        ("model", {}, {"rstrip": True}, True),
        ("bytes", {}, {}, False),
        ("bytes", {}, {"lstrip": True}, True),
        ("bytes", {}, {"rstrip": True}, True),
        ("bytes", {}, {"single_word": True, "special": False}, True),
    ],
)
def test_the_notes_on_added_tokens_are_what_the_two_runtimes_do(
    cli, mistral, alibaba, tmp_path, kind, settings, flags, differs
):
    if kind == "model":
        cut_down(mistral, tmp_path / "tokenizer.model")
    else:
        shutil.copy(alibaba / "tokenizer.json", tmp_path)
    entry = {
        "8000" if kind == "model" else "6001": {"content": "<|im_start|>", "special": True, "normalized": False} | flags
    }
    (tmp_path / "tokenizer_config.json").write_text(json.dumps({"added_tokens_decoder": entry} | settings))
    said = " ".join(cli("gguf", tmp_path, "--output", tmp_path / "a.gguf", "--json").json["notes"])
    Tokenizer.load(tmp_path).save(tmp_path / "saved")
    ours = module("transformers").AutoTokenizer.from_pretrained(tmp_path / "saved")
    assert ("tokens such as '<|im_start|>'" in said) == differs
    for text in (place.format("<|im_start|>") for place in PLACES):
        theirs = ours.convert_ids_to_tokens(llama_tokenize(tmp_path / "a.gguf", text, "--no-bos"))
        if theirs != ours.tokenize(text) and differs:
            assert f"It cuts {text!r} into {theirs}" in said
            break
        assert theirs == ours.tokenize(text)
    else:
        assert not differs


def test_an_unknown_pattern_is_not_blamed_on_joined_marks(cli, alibaba, tmp_path):
    with editing(Path(shutil.copy(alibaba / "tokenizer.json", tmp_path))) as document:
        document["pre_tokenizer"]["pretokenizers"][0]["pattern"]["Regex"] = r" ?[^\s.,]+"
    said = cli("gguf", tmp_path, "--output", tmp_path / "a.gguf").err
    assert "knows no built-in split pattern" in said and "--join-marks" not in said


def test_a_run_that_adds_chatml_tokens_says_what_llama_cpp_makes_of_them(cli, mistral, tmp_path):
    goal = ("--grow", 12, "--add-special-tokens", "<|im_start|>", "<|im_end|>")
    folder = adapt(cut_down(mistral, tmp_path / "base.model"), EXAMPLES / "arabic.txt", tmp_path / "chat", *goal)
    assert cli("gguf", folder, "--output", tmp_path / "a.gguf").status == 0
    ours, text = module("transformers").AutoTokenizer.from_pretrained(folder), "<|im_start|>user"
    theirs = ours.convert_ids_to_tokens(llama_tokenize(tmp_path / "a.gguf", text, "--no-bos"))
    assert theirs == ["<|im_start|>", "▁user"]
    assert f"It cuts {text!r} into {theirs}, and the tokenizer cuts it into {ours.tokenize(text)}" in notes(folder)
