"""What a result takes along from its base, and which ids the base's configs keep from it."""

import json
import shutil

import pytest
from grafting import ARABIC, SAMPLES, lines_of, processor
from ranked_bases import SIZE, json_ids, new_ids, notes
from small_models import T5, adapt, cut_down, editing
from support import module
from transformers import AutoTokenizer

from tokengraft import Tokenizer
from tokengraft.vocab.load import learning_files
from tokengraft.vocab.source import fetch_base

WHISPER = "openai/whisper-tiny"
LINES = lines_of(ARABIC)
OF_A_TRAINER = (
    *("data/tickets.txt", "generated_predictions.jsonl", "trainer_state.json", "training_config.json", "train.py"),
    *("runs/today/config.json", "license_plates.txt"),
)


def put(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
    return folder


def refusal(cli, base, *goal):
    result = cli("train", "--original", base, "--training-data", ARABIC, "--output-prefix", base.parent / "x", *goal)
    assert result.status == 1
    return result.err


@pytest.fixture
def base(meta, tmp_path):
    return shutil.copytree(meta, tmp_path / "base")


@pytest.fixture(scope="module")
def small(mistral, tmp_path_factory):
    return cut_down(mistral, tmp_path_factory.mktemp("small") / "small.model")


def test_what_a_model_needs_is_carried_and_the_rest_is_named(base, tmp_path):
    kept = {"LICENSE-MODEL": b"terms", "1_Pooling/config.json": b"{}", "2_Dense/model.safetensors": b"d"}
    kept |= {"encoder.py": b"from .layers import Block", "layers.py": b"import torch", "Notice.txt": b"terms"}
    kept["modules.json"] = b'[{"path": "", "type": "encoder.Encoder"}, {"path": "2_Dense"}]'
    dropped = {".env": b"secret", "big_config.jinja": bytes(17 * 2**20), "dict.txt": b"a", "pytorch_model.bin": b"rows"}
    dropped |= dict.fromkeys(OF_A_TRAINER, b"{}")
    dropped |= {"onnx/tokenizer.json": (base / "tokenizer.json").read_bytes(), "vocab.json": b'{"a": 0}'}
    dropped |= {"unigram.json": dropped["onnx/tokenizer.json"], "adapter_config.json": b"{}"}
    put(base, kept | dropped | {"original/params.json": b'{"vocab_size": 6022}', "model.safetensors": b"rows"})
    folder = adapt(base, ARABIC, tmp_path / "ar", "--grow", 50)
    assert {name: (folder / name).read_bytes() for name in kept} == kept
    assert all(name in notes(folder) and not (folder / name).exists() for name in dropped)
    assert json.loads((folder / "original/params.json").read_bytes()) == {"vocab_size": 6072}
    assert not list(folder.glob(".*")) and "model.safetensors" not in notes(folder)

    again = adapt(folder, ARABIC, tmp_path / "again", "--grow", 10)
    assert {name: (again / name).read_bytes() for name in kept} == kept
    assert len(new_ids(again)) == 10 and "Left out" not in notes(again)
    assert not {"report.json", "report.html", "replaced_ids.csv"} & fetch_base(str(folder)).keys()


def test_a_file_among_downloads_brings_none_of_them(small, tmp_path):
    shutil.copy(small, put(tmp_path, {"taxes.pdf": b"%PDF"}) / "tokenizer.model")
    assert fetch_base(str(tmp_path / "tokenizer.model")).keys() == {"tokenizer.model"}


def test_only_the_tokenizer_and_the_ids_in_configs_decide_learning(base):
    before = learning_files(fetch_base(str(put(base, {"config.json": b'{"eos_token_id": 6001}'}))))
    put(base, {"README.md": b"card", "config.json": b'{"hidden_size": 8, "eos_token_id": 6001, "layer_ids": [3]}'})
    assert learning_files(fetch_base(str(base))) == before == learning_files(before)
    assert learning_files(fetch_base(str(put(base, {"config.json": b'{"eos_token_id": 6002}'})))) != before


def test_an_id_that_any_config_gives_by_number_is_in_use(base, tmp_path):
    generation = {"eos_token_id": [6001, 6009], "bad_words_ids": [[6010, 6011]], "max_new_tokens": 6012}
    generation["forced_decoder_ids"] = [[6013, 6014]]
    nested = {"text_config": {"pad_token_id": 6004}, "image_token_index": 6005}
    put(base, {"generation_config.json": json.dumps(generation).encode(), "config.json": json.dumps(nested).encode()})
    folder = adapt(base, ARABIC, tmp_path / "ar", "--replacement-languages", "placeholders")
    assert new_ids(folder) == set(range(SIZE + 2, SIZE + 22)) - {6004, 6005, 6009, 6010, 6011, 6014}


@pytest.mark.parametrize(
    ("config", "cause"),
    [({"image_token_index": 6030}, "already use id 6,030"), ({"vision_config": {"vocab_offset": 6010}}, "for images")],
)
def test_growing_is_refused_where_appended_ids_are_not_text(cli, base, config, cause):
    error = refusal(cli, put(base, {"config.json": json.dumps(config).encode()}), "--grow", 50)
    assert cause in error and "--replacement-languages" in error


def test_whisper_cannot_grow_but_works_with_ids_replaced(cli, hub_model, tmp_path):
    module("torch")
    from transformers import WhisperForConditionalGeneration, WhisperProcessor

    train = ("train", "--original", hub_model(WHISPER), "--training-data", ARABIC, "--output-prefix", tmp_path / "x")
    assert "for a timestamp" in cli(*train, "--grow", 300).err
    assert "Leave out --join-marks" in cli(*train, "--replacement-languages", "Hangul", "--join-marks").err
    folder = adapt(WHISPER, ARABIC, tmp_path / "ar")
    assert cli("weights", folder, "--no-measure-model").status == 0
    processor = WhisperProcessor.from_pretrained(folder)
    ids = processor.tokenizer(LINES, add_special_tokens=False).input_ids
    assert ids == json_ids(folder, LINES) and new_ids(folder).intersection(ids[0])
    assert processor.batch_decode(ids, decode_with_timestamps=True) == LINES
    assert processor.tokenizer.normalize("Colour") == "color"
    assert new_ids(folder).isdisjoint(
        WhisperForConditionalGeneration.from_pretrained(folder).generation_config.suppress_tokens
    )
    (folder / "tokenizer.json").unlink()  # which leaves vocab.json and merges.txt
    assert AutoTokenizer.from_pretrained(folder)(LINES, add_special_tokens=False).input_ids == ids


def test_a_sentence_transformer_keeps_its_layers(cli, small, tmp_path):
    torch = module("torch")
    module("sentence_transformers")
    from sentence_transformers import SentenceTransformer
    from sentence_transformers.sentence_transformer.modules import Dense, Pooling, Transformer
    from transformers import BertConfig, BertModel

    sizes = {"hidden_size": 16, "intermediate_size": 24, "num_hidden_layers": 1, "num_attention_heads": 2}
    BertModel(BertConfig(vocab_size=8000, **sizes)).save_pretrained(tmp_path / "bert")
    Tokenizer.load(small).save(tmp_path / "bert")
    with editing(tmp_path / "bert/tokenizer_config.json") as config:
        config["pad_token"] = "<unk>"
    before = SentenceTransformer(modules=[Transformer(str(tmp_path / "bert")), Pooling(16, "cls"), Dense(16, 5)])
    before.save(str(tmp_path / "base"), create_model_card=False)
    shutil.copy(small, tmp_path / "base/tokenizer.model")
    folder = adapt(tmp_path / "base", ARABIC, tmp_path / "ar")
    assert cli("weights", folder, "--no-measure-model").status == 0
    after, english = SentenceTransformer(str(folder)), SAMPLES["English"]
    assert torch.equal(after.encode(english, convert_to_tensor=True), before.encode(english, convert_to_tensor=True))
    assert after.encode(LINES[:2]).shape == (2, 5)


def test_a_grown_model_file_gives_the_ids_of_the_models_rows(cli, hub_model, tmp_path):
    folder = adapt(hub_model(T5), ARABIC, tmp_path / "ar", "--grow", 50)
    lines = [line for line in LINES if 2 not in json_ids(folder, [line])[0]] + SAMPLES["English"]
    for name in ("tokenizer.model", "spiece.model"):
        assert processor(folder / name).encode(lines) == json_ids(folder, lines)
    assert max(processor(folder).encode(LINES[0])) > 32100 and processor(folder).piece_to_id("<extra_id_0>") == 32099
    assert not [one for one in cli("verify", folder, "--json").json["warnings"] if "their rows" in one["cause"]]
    assert min(new_ids(adapt(folder, ARABIC, tmp_path / "again", "--grow", 10))) == 32150


@pytest.mark.parametrize(
    ("config", "model_type"),
    [
        ({"tokenizer_class": "LlamaTokenizer", "legacy": False}, "llama"),
        ({"tokenizer_class": "LlamaTokenizer", "legacy": True}, "llama"),
        ({"tokenizer_class": "LlamaTokenizerFast", "added_tokens_decoder": None}, None),
        ({"tokenizer_class": "LlamaTokenizer", "add_prefix_space": False}, "llama"),
        ({"tokenizer_class": "LlamaTokenizer", "legacy": False}, "mistral"),
        ({"tokenizer_class": "LlamaTokenizer"}, "phi3"),
        ({"tokenizer_class": "PreTrainedTokenizerFast", "legacy": False}, "llama"),
    ],
)
def test_a_bare_models_json_gives_the_ids_that_the_base_had_in_transformers(small, tmp_path, config, model_type):
    base = put(
        tmp_path / "base", {"tokenizer.model": small.read_bytes(), "tokenizer_config.json": json.dumps(config).encode()}
    )
    put(base, {"config.json": json.dumps({"model_type": model_type}).encode()} if model_type else {})
    folder = adapt(base, ARABIC, tmp_path / "ar", "--replacement-languages", "CJK_merged", "--vocab-size", 60)
    prompts = ["<s>Hello</s>world", "Hello</s> world", " Hello", "a<s><s>b"]
    if config.get("added_tokens_decoder", 0) is None:  # transformers itself fails on that
        with editing(base / "tokenizer_config.json") as stated:
            del stated["added_tokens_decoder"]
    expected = AutoTokenizer.from_pretrained(base)(prompts, add_special_tokens=False).input_ids
    loaded = AutoTokenizer.from_pretrained(folder)
    assert json_ids(folder, prompts) == expected == loaded(prompts, add_special_tokens=False).input_ids
    assert loaded(LINES, add_special_tokens=False).input_ids == json_ids(folder, LINES)


def test_the_remedies_for_a_model_that_is_renumbered_work(cli, hub_model, small, tmp_path):
    from huggingface_hub import hf_hub_download

    m2m = {"sentencepiece.bpe.model": small.read_bytes(), "config.json": b'{"model_type": "m2m_100"}'}
    error = refusal(cli, put(tmp_path / "m2m", m2m), "--grow", 10)
    assert "save_pretrained" not in error and "alone in an empty folder" in error
    alone = put(tmp_path / "alone", {"sentencepiece.bpe.model": small.read_bytes()})
    assert len(new_ids(adapt(alone, ARABIC, tmp_path / "first", "--grow", 10))) == 10

    (t5 := tmp_path / "t5").mkdir()
    for name in ("spiece.model", "config.json"):
        shutil.copy(hf_hub_download(hub_model(T5), name), t5)
    assert "AutoTokenizer.from_pretrained(DIR).save_pretrained(DIR)" in refusal(cli, t5, "--grow", 10)
    AutoTokenizer.from_pretrained(t5).save_pretrained(t5)
    assert min(new_ids(adapt(t5, ARABIC, tmp_path / "second", "--grow", 10))) == 32100


def test_a_model_with_an_empty_piece_gets_one_line(cli, small, tmp_path):
    with editing(shutil.copy(small, tmp_path / "empty.model")) as proto:
        proto.pieces[500].piece = ""
    for command in ("analyze", "verify"):
        result = cli(command, tmp_path / "empty.model")
        assert result.status == 1 and "empty piece at id 500" in result.err and result.err.count("\n") == 1
