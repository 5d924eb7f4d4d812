"""A WordPiece base's files, rows and checks."""

import json
import shutil

import pytest
from grafting import ARABIC, SAMPLES, lines_of, vocabulary_at
from ranked_bases import json_ids, new_ids, notes
from small_models import adapt, editing, tensors
from support import module
from transformers import AutoTokenizer

from tokengraft import TokengraftError, Tokenizer
from tokengraft.adapt.graft.tokens import wanted_tokens
from tokengraft.vocab.load import load
from tokengraft.vocab.source import fetch_tokenizer

LINES = [*lines_of(ARABIC, 30), *SAMPLES["English"], "Café NAÏVE 中文 [MASK]"]
ROWS = "bert.embeddings.word_embeddings.weight"


@pytest.fixture(scope="module")
def bert(hub_model, tmp_path_factory):
    """A random model with uncased BERT's first 5,000 pieces and its characters, and no tokenizer.json."""
    from huggingface_hub import hf_hub_download

    transformers, folder = module("transformers"), tmp_path_factory.mktemp("bert")
    module("torch")
    pieces = lines_of(hf_hub_download(hub_model("google-bert/bert-base-uncased"), "vocab.txt"))
    pieces = [piece for n, piece in enumerate(pieces) if n < 5000 or len(piece.removeprefix("##")) == 1]
    (folder / "vocab.txt").write_text("\n".join(pieces) + "\n", encoding="utf-8")
    (folder / "tokenizer_config.json").write_text('{"do_lower_case": true}')
    sizes = {"hidden_size": 8, "intermediate_size": 12, "num_hidden_layers": 1, "num_attention_heads": 2}
    transformers.BertForMaskedLM(transformers.BertConfig(vocab_size=len(pieces), **sizes)).save_pretrained(folder)
    return folder


@pytest.fixture(scope="module")
def result(bert, tmp_path_factory):
    (terms := tmp_path_factory.mktemp("terms") / "terms.txt").write_text("COVID-19\nBRCA1\nThe\n")
    goal = ("--replacement-languages", "placeholders", "--vocab-size", 100, "--add-tokens", terms)
    return adapt(bert, ARABIC, terms.with_name("ar"), *goal, "--add-special-tokens", "[E1]")


def test_vocab_txt_gives_the_ids_of_transformers_with_its_folder_or_alone(bert, tmp_path):
    expected = AutoTokenizer.from_pretrained(bert)(LINES).input_ids
    (tmp_path / "pieces").write_bytes(b"\xef\xbb\xbf" + (bert / "vocab.txt").read_bytes().replace(b"\n", b"\r\n"))
    for tokenizer in map(Tokenizer.load, (bert, tmp_path / "pieces")):
        assert [tokenizer.encode(line, add_special_tokens=True) for line in LINES] == expected


def test_a_lone_cased_vocab_txt_stays_cased_in_transformers(bert, tmp_path):
    (tmp_path / "cased.txt").write_bytes((bert / "vocab.txt").read_bytes() + b"The\n")
    folder = adapt(tmp_path / "cased.txt", ARABIC, tmp_path / "ar", "--grow", 20)
    assert AutoTokenizer.from_pretrained(folder).tokenize("The the") == ["The", "the"]
    assert "kept in its case" in notes(folder)


def test_a_class_that_cuts_text_its_own_way_is_refused(cli, bert, tmp_path):
    shutil.copy(bert / "vocab.txt", tmp_path)
    (tmp_path / "tokenizer_config.json").write_text('{"tokenizer_class": "BertJapaneseTokenizer"}')
    assert "may cut text otherwise" in cli("encode", tmp_path).err


def test_the_result_has_its_rows_and_loads_from_either_file(cli, bert, result, tmp_path):
    folder = tmp_path / "model"
    assert cli("weights", result, "--output", folder).status == 0
    loaded, before = AutoTokenizer.from_pretrained(folder), AutoTokenizer.from_pretrained(bert)
    assert loaded(LINES, add_special_tokens=False).input_ids == json_ids(folder, LINES)
    added = json.loads((folder / "report.json").read_bytes())["added_tokens"]
    assert loaded.encode("[E1] covid-19 BRCA1", add_special_tokens=False) == list(added.values())
    assert added["BRCA1"] in loaded.encode("BRCA12")
    old, new = tensors(bert)[ROWS], tensors(folder)[ROWS]
    assert {i for i in range(len(old)) if not old[i].equal(new[i])} == new_ids(folder) and len(new_ids(folder)) == 103
    for i in new_ids(folder):
        piece = loaded.convert_ids_to_tokens(i)
        parts = before.encode(piece.replace("##", "q"), add_special_tokens=False)[piece.startswith("##") :]
        assert before.unk_token_id in parts or new[i].allclose(old[parts].mean(0), atol=1e-6)
    assert "promises" in cli("verify", folder, "--original", bert, "--strict", "--json").json["checks"]
    (folder / "tokenizer.json").unlink()
    assert AutoTokenizer.from_pretrained(folder)(LINES).input_ids == loaded(LINES).input_ids


def test_tokens_are_found_as_after_add_tokens(cli, bert, tmp_path):
    terms = ["[unused1]", "😊", "人工知能", "COVID-19", "##ing"]
    (tmp_path / "terms.txt").write_text("\n".join([*terms, "covid-19", "THE"]), encoding="utf-8")
    adding = ("--add-tokens", tmp_path / "terms.txt", "--add-special-tokens", "[unused5]")
    folder = adapt(bert, ARABIC, tmp_path / "ar", "--replacement-languages", "placeholders", *adding)
    loaded, by_hand = AutoTokenizer.from_pretrained(folder), AutoTokenizer.from_pretrained(bert)
    by_hand.add_tokens(terms)
    texts = ["glad😊", "これは人工知能です", "はCOVID-19です", "a[unused1]b ##ing"]
    assert list(map(loaded.tokenize, texts)) == list(map(by_hand.tokenize, texts))
    assert loaded.tokenize("glad😊")[-1] == "😊" and "already: 2" in notes(folder)
    assert loaded.encode("[unused1] [unused5]", add_special_tokens=False) == [2, 6]
    assert loaded.decode([2, 6], skip_special_tokens=True) == "[unused1]" and new_ids(folder).isdisjoint({2, 6})
    assert cli("verify", folder, "--original", bert, "--strict").status == 0
    # They are in use now, so a later run does not free them.
    assert {2, 6}.isdisjoint(vocabulary_at(folder).placeholders)


def test_a_token_in_place_is_a_whole_result(cli, bert, tmp_path):
    folder = adapt(bert, ARABIC, tmp_path / "ar", "--add-special-tokens", "[unused1]")
    assert cli("weights", folder).status == 0 and tensors(folder)[ROWS].equal(tensors(bert)[ROWS])
    assert AutoTokenizer.from_pretrained(folder).encode("[unused1]", add_special_tokens=False) == [2]
    assert cli("verify", folder, "--original", bert, "--strict").status == 0


def test_a_term_that_holds_a_special_token_is_refused(cli, bert, tmp_path):
    (tmp_path / "terms.txt").write_text("[MASK]ed")
    assert (
        cli(
            "train", "--original", bert, "--add-tokens", tmp_path / "terms.txt", "--output-prefix", tmp_path / "a"
        ).status
        == 0
    )
    merged = cli("merge", "--original", bert, "--new", tmp_path / "a.json", "--output", tmp_path / "out")
    assert "'[MASK]' is found inside it" in merged.err and not (tmp_path / "out").exists()


def test_a_term_that_the_normalizer_deletes_is_refused(bert):
    with pytest.raises(TokengraftError, match="normalizer deletes"):
        wanted_tokens(load(fetch_tokenizer(str(bert))), ["\u200b"], [])


def test_verify_finds_a_stale_vocab_txt_and_a_piece_that_cannot_occur(cli, bert, result, tmp_path):
    folder = shutil.copytree(result, tmp_path / "ar")
    shutil.copy(bert / "vocab.txt", folder)
    with editing(folder / "tokenizer.json") as document:
        vocab = document["model"]["vocab"]
        vocab["Capital"] = vocab.pop(next(piece for piece, i in vocab.items() if i == max(new_ids(folder))))
    causes = " ".join(fault["cause"] for fault in json.loads(cli("verify", folder, "--json").out)["faults"])
    assert "vocab.txt is a stale copy" in causes and "never leaves whole" in causes
