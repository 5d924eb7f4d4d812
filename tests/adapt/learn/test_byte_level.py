"""Bases that have only a byte-level tokenizer.json, judged with the tokenizers library alone."""

import json

import pytest
import regex
from grafting import AMHARIC, ARABIC, SAMPLES, adapt, lines_of
from hypothesis import given
from hypothesis import strategies as st
from small_models import SMOL
from tokenizers import Regex, Tokenizer, decoders, models, pre_tokenizers, trainers
from transformers import AutoTokenizer

# Llama 3's kind of pattern, which also lets one sign lead a word.
PATTERN = r"[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s+"


def load(folder):
    return Tokenizer.from_file(str(folder / "tokenizer.json"))


def ids(folder, lines):
    return [one.ids for one in load(folder).encode_batch(lines)]


def dead(tokenizer):
    return {
        piece
        for piece, i in tokenizer.get_vocab(False).items()
        if [t.id for t in tokenizer.model.tokenize(piece)] != [i]
    }


@pytest.fixture(scope="module", params=[False, True], ids=["merges", "ignore_merges"])
def pair(request, tmp_path_factory):
    """A small base that knows Russian, Chinese and Japanese, and its adaptation to Arabic and Amharic."""
    base, output = tmp_path_factory.mktemp("base"), tmp_path_factory.mktemp("out")
    tokenizer = Tokenizer(models.BPE(ignore_merges=request.param))
    steps = [pre_tokenizers.Split(Regex(PATTERN), "isolated"), pre_tokenizers.ByteLevel(False, use_regex=False)]
    tokenizer.pre_tokenizer, tokenizer.decoder = pre_tokenizers.Sequence(steps), decoders.ByteLevel()
    lines = [line for name in ("English", "Code", "Russian", "Chinese", "Japanese", "Greek") for line in SAMPLES[name]]
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    tokenizer.train_from_iterator(
        lines, trainers.BpeTrainer(vocab_size=2500, initial_alphabet=alphabet, show_progress=False)
    )
    tokenizer.add_special_tokens(["<|end|>"])
    tokenizer.save(str(base / "tokenizer.json"))
    adapt(base, lines_of(ARABIC) + AMHARIC * 20, output, ["Han", "Cyrillic"], grow=50)
    return base, output


def test_bytes_and_kept_pieces_stay_and_nothing_dies(pair):
    before, after = map(load, pair)
    assert after.get_vocab_size() == before.get_vocab_size() + 50
    gone = before.get_vocab().items() - after.get_vocab().items()
    assert len(gone) > 300
    assert all(len(piece) > 1 for piece, _ in gone)
    assert after.token_to_id("<|end|>") == before.token_to_id("<|end|>")
    for tokenizer in (before, after):
        tokenizer.model.ignore_merges = False
    assert dead(after) <= dead(before) | {"<|end|>"}
    old, new = (json.loads((folder / "tokenizer.json").read_text()) for folder in pair)
    assert (old["pre_tokenizer"], old["model"]["ignore_merges"]) == (
        new["pre_tokenizer"],
        new["model"]["ignore_merges"],
    )
    for lines in (lines_of(ARABIC), AMHARIC):
        assert sum(map(len, ids(pair[1], lines))) < sum(map(len, ids(pair[0], lines))) / 2


def test_no_other_character_changes_its_ids(pair):
    """Syriac shares leading bytes with Arabic's supplement, Hangul and Georgian with Ethiopic, kana with Han."""
    touched = regex.compile(r"[\p{Han}\p{Cyrillic}\p{scx=Arabic}\p{scx=Ethiopic}\p{Cn}\p{Cs}]")
    others = [f"{char} {char}{char}" for char in map(chr, range(0x80, 0x3400)) if not touched.match(char)]
    assert ids(pair[1], others) == ids(pair[0], others)


@given(st.text(st.sampled_from("كتبالሰላም的яあ한 a1.") | st.characters(codec="utf-8")))
def test_any_text_survives_a_round_trip(pair, text):
    tokenizer = load(pair[1])
    assert tokenizer.decode(tokenizer.encode(text).ids) == text


@pytest.mark.parametrize("repo", [SMOL, "openai-community/gpt2"])
def test_real_bases_through_the_commands(cli, hub_model, tmp_path, repo):
    goal = ("--original", hub_model(repo), "--replacement-languages", "auto", "--grow", 100)
    for size in (5, 5000)[repo == SMOL :]:  # the second run replaces the first one's file
        train = ("train", *goal, "--training-data", ARABIC, "--vocab-size", size)
        assert cli(*train, "--output-prefix", tmp_path / "new").status == 0
    report = cli("merge", *goal, "--new", tmp_path / "new.json", "--output", tmp_path / "out", "--json").json
    assert report["pieces"]["replaced"] > 20
    model = json.loads((tmp_path / "out/tokenizer.json").read_bytes())["model"]
    vocab, merges = models.BPE.read_file(str(tmp_path / "out/vocab.json"), str(tmp_path / "out/merges.txt"))
    assert (vocab, list(map(" ".join, merges))) == (model["vocab"], model["merges"])
    before, after = AutoTokenizer.from_pretrained(repo), AutoTokenizer.from_pretrained(tmp_path / "out")
    assert (len(after), after.chat_template) == (len(before) + 100, before.chat_template)
    english = [*SAMPLES["English"], *SAMPLES["Code"], "<|endoftext|>Hello"]
    assert after(english).input_ids == before(english).input_ids
    assert after(lines_of(ARABIC)).input_ids == ids(tmp_path / "out", lines_of(ARABIC))
    figures = [
        cli("evaluate", "--tokenizer", one, "--test-text", ARABIC, "--json").json for one in (repo, tmp_path / "out")
    ]
    assert figures[1]["fertility"] < figures[0]["fertility"] * 0.75
