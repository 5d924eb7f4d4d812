"""The public class, and `encode`, `decode` and `explain`."""

import io
import json
import shutil
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest
from sentencepiece import SentencePieceProcessor
from support import command

from tokengraft import TokengraftError, Tokenizer

HUB = [
    "FacebookAI/xlm-roberta-base",
    "google-t5/t5-small",
    "HuggingFaceTB/SmolLM2-135M-Instruct",
    "openai-community/gpt2",
    "google-bert/bert-base-uncased",
]


@pytest.fixture(scope="module")
def lines(unseen):
    return [line for language in ("en", "fi", "ja") for line in unseen(language, 30)]


def assert_like_transformers(ours, theirs, lines):
    lines = [*lines, "", *(f"a {token} b{token}" for token in theirs.all_special_tokens[:8])]
    for add in (False, True):
        encoded = [ours.encode(line, add_special_tokens=add) for line in lines]
        assert encoded == theirs(lines, add_special_tokens=add).input_ids
    assert [ours.decode(ids) for ids in encoded] == [theirs.decode(ids) for ids in encoded]
    assert ours.vocab_size == len(theirs)


@pytest.mark.parametrize("repo", HUB)
def test_a_hub_base_has_the_ids_of_transformers(hub_model, auto, lines, repo):
    assert_like_transformers(Tokenizer.load(hub_model(repo)), auto.__wrapped__(repo), lines)


def test_a_bare_model_has_the_ids_of_sentencepiece_and_saves_for_transformers(mistral, auto, lines, tmp_path):
    ours, processor = Tokenizer.load(mistral), SentencePieceProcessor(str(mistral))
    assert [ours.encode(line) for line in lines] == processor.encode(lines)
    assert [ours.detokenize(ours.tokenize(line)) for line in lines] == lines
    ours.save(tmp_path)
    assert (tmp_path / "tokenizer.model").read_bytes() == mistral.read_bytes()
    assert_like_transformers(ours, auto(tmp_path), lines)


def test_an_adapted_tokenizer(cli, mistral, corpus, auto, unseen, tmp_path):
    base = ["--original", mistral, "--replacement-languages", "CJK_merged"]
    cli("train", *base, "--training-data", corpus("ar"), "--output-prefix", tmp_path / "new")
    assert cli("merge", *base, "--new", tmp_path / "new.model", "--output", tmp_path / "merged").status == 0
    adapted = Tokenizer.load(tmp_path / "merged")
    assert_like_transformers(adapted, auto(tmp_path / "merged"), unseen("ar"))
    assert adapted.tokenize("في") == ["▁في"]


def test_tokens_that_only_the_configs_add(built, auto, tmp_path):
    shutil.copytree(built("gpt2"), tmp_path, dirs_exist_ok=True)
    config = json.loads((tmp_path / "tokenizer_config.json").read_bytes())
    tool = {"content": "<tool>", "lstrip": True, "normalized": False, "special": False}
    config |= {"pad_token": "<pad>", "added_tokens_decoder": {"1000": tool}}
    (tmp_path / "tokenizer_config.json").write_text(json.dumps(config))
    ours = Tokenizer.load(tmp_path)
    assert ours.encode(" <tool><pad>") == [1000, 1001]
    assert_like_transformers(ours, auto(tmp_path), ["a <tool> b"])


def test_tokens_ids_and_text(built):
    bert = Tokenizer.load(built("bert"))
    assert bert.tokenize("The 猫") == ["the", "[UNK]"]
    assert (bert.token_to_id("[SEP]"), bert.id_to_token(3), bert.token_to_id("猫")) == (3, "[SEP]", None)
    ids = np.array(bert.encode("The", add_special_tokens=True))
    assert (bert.decode(ids), bert.decode(ids, skip_special_tokens=True)) == ("[CLS] the [SEP]", "the")
    assert bert.detokenize(["the", "##s"]) == "thes"
    for wrong in (-1, 1000, 2**70):
        with pytest.raises(TokengraftError, match=f"There is no id {wrong} among this tokenizer's 1,000"):
            bert.decode([5, wrong])
    with pytest.raises(TokengraftError, match="'猫' is not a token"):
        bert.detokenize(["猫"])
    with pytest.raises(TokengraftError, match="not valid Unicode at character 2"):
        bert.encode("a\udcff")


def test_save_goes_beside_a_model_but_never_over_another_tokenizer(built, write, tmp_path):
    config, bert = write("config.json", "{}"), Tokenizer.load(built("bert"))
    bert.save(tmp_path)
    bert.save(tmp_path)
    with pytest.raises(TokengraftError, match="belongs to another tokenizer"):
        Tokenizer.load(built("sentencepiece")).save(tmp_path)
    assert sorted(path.name for path in tmp_path.iterdir()) == [config.name, "tokenizer.json", "tokenizer_config.json"]
    assert Tokenizer.load(tmp_path).encode("The end") == bert.encode("The end")


def test_encode_and_decode_in_a_pipe_without_prefect(built):
    text = "Hello,  wörld 🙂\n\n\tsecond\x0cline\u2028<|endoftext|> \n".encode()
    encode = [sys.executable, "-X", "importtime", *command("encode", built("gpt2"))[1:]]
    encoded = subprocess.run(encode, input=text, capture_output=True, check=True)
    assert b" prefect" not in encoded.stderr
    assert subprocess.check_output(command("decode", built("gpt2")), input=encoded.stdout) == text


@pytest.fixture
def piped(cli, built, monkeypatch):
    def run(content, name, *options):
        monkeypatch.setattr(sys, "stdin", SimpleNamespace(buffer=io.BytesIO(content)))
        return cli(name, built("bert"), *options)

    return run


def test_pipe_options_and_input_as_people_save_it(piped):
    assert piped(b"\xef\xbb\xbf[MASK] [PAD]\r\n\r\n[UNK]", "encode").out == "4 1\n\n0\n"
    assert piped(b"The", "encode", "--pieces", "--add-special-tokens").out == '["[CLS]", "the", "[SEP]"]\n'
    assert piped(b"\xef\xbb\xbf[2, 3]\r\n2\t3", "decode").out == "[CLS] [SEP]\n" * 2
    assert piped(b"2\r3\r", "decode").out == "[CLS]\n[SEP]\n"
    assert piped(b"2 3", "decode", "--skip-special-tokens").out == "\n"


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("encode", b"caf\xe9", "It is not UTF-8"),
        ("encode", b"a" * 2**25, "It is over 16,000,000 characters"),
        ("decode", b"2 the", "'the' is not an id"),
        ("decode", b"2 1000", "There is no id 1000"),
    ],
    ids=len,
)
def test_a_bad_line_is_named(piped, name, content, message):
    result = piped(b"2\n" + content, name)
    assert result.status == 1
    assert f"Cannot use line 2 of the input. {message}" in result.err


def test_explain_shows_each_step(cli, built):
    steps = cli("explain", built("bert"), "Thé  猫猫-[MASK]", "--json").json
    assert steps["normalized"] == "the  猫猫-[MASK]"
    assert [(word["text"], *word["offsets"]) for word in steps["pre_tokens"]] == [
        ("the", 0, 3),
        ("猫猫", 5, 7),
        ("-", 7, 8),
        ("[MASK]", 8, 14),
    ]
    assert steps["pieces"] == ["[CLS]", "the", "[UNK]", "-", "[MASK]", "[SEP]"]
    assert steps["offsets"] == [None, [0, 3], [5, 7], [7, 8], [8, 14], None]
    assert steps["ids"] == list(map(Tokenizer.load(built("bert")).token_to_id, steps["pieces"]))
    assert steps["decoded"] == "the [UNK] - [MASK]"


@pytest.mark.parametrize("recipe", ["gpt2", "xlnet", "char-bpe", "sentencepiece"])
def test_explain_prints_text_as_text(cli, built, recipe):
    lines = cli("explain", built(recipe), "a \x1b[2J\x9b\n[bold]").out.splitlines()
    assert [line.split()[0] for line in lines] == ["Text", "Normalized", "Pre-tokens", "Pieces", "Ids", "Decoded"]
    assert lines[0].endswith(r'"a \u001b[2J\x9b\n[bold]"')
    assert cli("explain", built(recipe), "", "--json").json["pre_tokens"] == []
