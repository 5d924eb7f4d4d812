"""No real file of one format is taken for another, whatever its name and its pieces."""

import json
import shutil

import pytest
from grafting import hub_file, processor
from ranked_bases import small_tekken
from real_bases import first_ranks
from sentencepiece.sentencepiece_model_pb2 import ModelProto
from small_models import cut_down, editing
from support import ROOT

from tokengraft import TokengraftError, Tokenizer
from tokengraft.vocab.formats import SENTENCEPIECE, formats_in, lone_name
from tokengraft.vocab.load import load
from tokengraft.vocab.source import fetch_tokenizer

BERT = "google-bert/bert-base-uncased"
STORED = ROOT / "tests/data/format1"
NAMES = ("base.model", "base.json", "base.txt", "base", "tekken-base.json", "tokenizer.model.v3", "base.tiktoken")
# What a search for bytes would take for the signs of each format.
SIGNS = ("[UNK]", "##", "\n##", "\n[UNK]\n", '"token_bytes"', '"default_num_special_tokens"', "token_bytes", "IQ== 0\n")


@pytest.fixture(scope="module")
def real(shared, mistral, llama3_ranks, qwen_ranks, tekken_json, hub_model, tmp_path_factory):
    """Each file, with the name that its format is read under."""
    folder = tmp_path_factory.mktemp("real")
    models = [*shared.glob("bases/*.model"), *mistral.parent.glob("*.model.v*")]
    return {
        **dict.fromkeys([*models, hub_file(hub_model("google-t5/t5-small"), "spiece.model")], "tokenizer.model"),
        first_ranks(llama3_ranks, folder / "llama3", 6000): ".tiktoken",
        first_ranks(qwen_ranks, folder / "qwen", 6000): ".tiktoken",
        small_tekken(tekken_json, folder / "tekken"): "tekken.json",
        hub_file(hub_model(BERT), "vocab.txt"): "vocab.txt",
        hub_file(BERT, "tokenizer.json"): "tokenizer.json",
        STORED / "byte-base/tokenizer.json": "tokenizer.json",
    }


def test_a_real_file_is_known_under_any_name(real):
    for path, wanted in real.items():
        for name in NAMES:
            assert lone_name(name, path.read_bytes()).endswith(wanted), (path, name)
        is_model = formats_in({"tokenizer.model": path.read_bytes()})["tokenizer.model"] is SENTENCEPIECE
        assert is_model == (wanted != ".tiktoken")


@pytest.mark.parametrize("name", NAMES)
def test_a_model_whose_pieces_look_like_another_format(mistral, tmp_path, name):
    with editing(model := cut_down(mistral, tmp_path / "signs.model")) as proto:
        for sign in sorted({*SIGNS} - {entry.piece for entry in proto.pieces}):
            proto.pieces.add(piece=sign, type=ModelProto.SentencePiece.USER_DEFINED)
    files = fetch_tokenizer(str(shutil.copy(model, tmp_path / name)))
    assert files == {"tokenizer.model": model.read_bytes()}
    assert load(files).encoder.encode(["a [UNK] ##b"]) == [processor(model).encode("a [UNK] ##b")]


def test_a_tokenizer_json_whose_pieces_look_like_another_format(tmp_path):
    with editing(shutil.copy(STORED / "byte-base/tokenizer.json", tmp_path / "base.json")) as document:
        vocab = document["model"]["vocab"]
        vocab |= {sign.strip('"'): len(vocab) + n for n, sign in enumerate(SIGNS)}
    (tmp_path / "base.json").write_text(json.dumps(document, indent=0))
    assert list(fetch_tokenizer(str(tmp_path / "base.json"))) == ["tokenizer.json"]


def test_a_file_that_was_named_is_not_passed_over_for_a_neighbour(hub_model, mistral, tmp_path):
    shutil.copy(hub_file(hub_model(BERT), "vocab.txt"), tmp_path / "vocab.txt")
    shutil.copy(mistral, tmp_path / "other.model")
    assert load(fetch_tokenizer(str(tmp_path / "vocab.txt"))).encoder.encode(["Hello"]) == [[7592]]


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("vocab.json", b'{"a": 0, "model": 1}', "vocab.json is damaged, or is not a whole tokenizer"),
        ("merges.txt", b"#version: 0.2\na b\n", "merges.txt is damaged, or is not a whole tokenizer"),
        ("config.json", b'{"model_type": "gpt2"}', "Give the model's folder"),
        ("base.json", b'{"model": {"voc', "tokenizer.json is damaged"),
        ("tekken_240911.json", b'{"config": {"pat', "tekken.json is damaged"),
        ("base.tiktoken", b"<html>\nIQ== 0\n", "line 1 is not a piece in base64"),
        ("base.model", b"\n\x0e\n\x05[UNK]\n##", "not a SentencePiece model"),
    ],
)
def test_a_file_that_is_no_tokenizer_gets_the_error_that_fits_its_name(tmp_path, name, content, cause):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(TokengraftError, match=cause):
        Tokenizer.load(tmp_path / name).encode("a")
