"""Damage that fuzzing and reading found in our own parsers. Each gets an error that names the right file and cause."""

import base64
import io
import json

import pyarrow as pa
import pytest
from grafting import proto
from support import ROOT

from tokengraft import TokengraftError, Tokenizer, WordCounts
from tokengraft.corpus.countfile import is_saved_counts
from tokengraft.corpus.read.readers import read_lines
from tokengraft.model.safetensors import read_tensors
from tokengraft.settings.corpus import ReadOptions
from tokengraft.vocab.load import load, load_vocabulary
from tokengraft.vocab.source import fetch_tokenizer

STORED = ROOT / "tests/data/format1"
BYTES = [base64.b64encode(bytes([byte])).decode() for byte in range(256)]
RANKS = "".join(f"{piece} {rank}\n" for rank, piece in enumerate(BYTES))
NESTED = b"[" * 100_000


def tekken(config=(), **parts):
    sizes = {"pattern": ".", "default_vocab_size": 280, "default_num_special_tokens": 24} | dict(config)
    vocab = [{"rank": rank, "token_bytes": piece} for rank, piece in enumerate(BYTES)]
    return {"tekken.json": json.dumps({"config": sizes, "vocab": vocab} | parts).encode()}


def ranks(more="", pattern="."):
    return {"a.tiktoken": (RANKS + more).encode(), "tokenizer_config.json": json.dumps({"pat_str": pattern}).encode()}


def test_the_undamaged_files_load():
    assert load_vocabulary(tekken()).encode(["a"]) == [[24 + 97]]
    assert load_vocabulary(ranks()).encode(["a"]) == [[97]]


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        (tekken({"default_vocab_size": 10**12}), "do not fill its size"),
        (tekken({"default_vocab_size": 10**12 + 256, "default_num_special_tokens": 10**12}), "sizes make no sense"),
        (tekken({"default_vocab_size": 255, "default_num_special_tokens": -1}), "sizes make no sense"),
        (tekken({"pattern": "("}), "pattern of tekken.json is not a valid regex"),
        (tekken(special_tokens=[{"token_str": ["<s>"]}]), "is not text"),
        (tekken(special_tokens=[{"token_str": "\ud800"}]), "tekken.json is damaged"),
        (tekken(special_tokens=[{"token_str": "<s>"}, {"token_str": "<s>"}]), "special token twice"),
        ({"tekken.json": tekken()["tekken.json"].replace(b"YQ==", b"Y?Q==")}, "tekken.json is damaged"),
        ({"tekken.json": NESTED}, "tekken.json is damaged"),
        ({"tokenizer.json": NESTED}, "tokenizer.json is damaged"),
        (ranks(f"{'YWFh' * 300_000} 256\n"), "a piece of over 10,000 bytes"),
        (ranks(pattern="("), "pattern of a.tiktoken is not a valid regex"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_damaged_byte_level_file(files, cause):
    with pytest.raises(TokengraftError, match=cause):
        load_vocabulary(files)


def test_the_empty_piece_of_whispers_rank_file_is_no_damage():
    tokens = load(files := ranks("= 256\n"))
    assert tokens.formats["a.tiktoken"].write(files["a.tiktoken"], tokens.document) == files["a.tiktoken"]


def edited_model(edit):
    edit(model := proto(STORED / "base"))
    return {"tokenizer.model": model.SerializeToString().replace(b"not UTF-8", b"not UTF-\xff")}


@pytest.mark.parametrize(
    ("edit", "cause"),
    [
        (lambda model: setattr(model.pieces[30], "piece", "not UTF-8"), "not UTF-8.* at id 30"),
        (lambda model: setattr(model.pieces[30], "score", float("nan")), "no number, at id 30"),
        (lambda model: setattr(model.normalizer_spec, "name", "not UTF-8"), "normalizer"),
        (lambda model: model.pieces.append(model.pieces[30]), "wrongly edited .*already defined"),
    ],
)
def test_a_damaged_model(edit, cause):
    with pytest.raises(TokengraftError, match=cause):
        load_vocabulary(edited_model(edit))


def test_a_model_may_name_its_corpus_in_any_encoding():
    assert load_vocabulary(edited_model(lambda model: model.trainer_spec.input.append("not UTF-8"))).note() is None


@pytest.mark.parametrize("name", ["tokenizer.json", "tokenizer.model", "tekken.json", "vocab.txt", "a.tiktoken"])
def test_a_git_lfs_pointer_is_named_in_any_format(tmp_path, name):
    (tmp_path / name).write_text("version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 1\n")
    for location in (tmp_path, tmp_path / name):
        with pytest.raises(TokengraftError, match="git lfs pull"):
            Tokenizer.load(location)


@pytest.mark.parametrize(
    ("names", "remedy"),
    [
        (["vocab.json", "merges.txt"], "save_pretrained"),
        (["a.model", "b.model"], "by itself: a.model, b.model"),
        (["adapter_config.json"], "It is an adapter"),
    ],
)
def test_a_folder_without_a_tokenizer_gets_a_remedy_that_fits_it(tmp_path, names, remedy):
    for name in names:
        (tmp_path / name).write_text("{}")
    with pytest.raises(TokengraftError, match=remedy):
        fetch_tokenizer(str(tmp_path))


@pytest.mark.parametrize(
    ("piece", "options", "cause"),
    [("▁a", {}, "has no .model beside it"), ("a</w>", {"end_of_word_suffix": "</w>"}, "'</w>'"), ("a", {}, "neither")],
)
def test_only_a_tokenizer_that_can_have_a_model_is_asked_for_it(piece, options, cause):
    document = {"model": {"type": "BPE", "vocab": {piece: 0}, "merges": [], **options}}
    with pytest.raises(TokengraftError, match=cause):
        load_vocabulary({"tokenizer.json": json.dumps(document).encode()})


@pytest.mark.parametrize(
    "entry",
    [
        {"shape": ["a", 10**12]},
        {"shape": [-2, -2]},
        {"shape": [2.0, 2]},
        {"data_offsets": [0.0, 16.0]},
        {"dtype": "I8", "shape": [10**12, 2]},
        {"dtype": None},
        NESTED,
    ],
    ids=lambda entry: str(entry)[:40],
)
def test_a_damaged_safetensors_header(entry):
    sound = {"dtype": "F32", "shape": [2, 2], "data_offsets": [0, 16]}
    header = entry if entry is NESTED else json.dumps({"a": sound | entry}).encode()
    with pytest.raises(TokengraftError, match="weights is damaged"):
        read_tensors(io.BytesIO(len(header).to_bytes(8, "little") + header + bytes(16)), "weights")


def test_counts_with_any_byte_of_the_footer_damaged(tmp_path):
    WordCounts(a=2).save(path := tmp_path / "a.counts")
    content, refused = path.read_bytes(), 0
    for at in range(len(content) - 10 - int.from_bytes(content[-10:-6], "little"), len(content)):
        path.write_bytes(damaged := content[:at] + bytes([content[at] ^ 0x80]) + content[at + 1 :])
        refused += not is_saved_counts(io.BytesIO(damaged))
        try:
            assert WordCounts.load(path) == {"a": 2}
        except TokengraftError as error:
            assert "Upgrade" not in str(error)
    assert refused > 100


@pytest.mark.parametrize(
    ("count", "number", "cause"), [(2**62, "1", "larger than any text"), (1, "2", "damaged"), (1, "3", "Upgrade")]
)
def test_counts_that_parse_but_cannot_be_used(tmp_path, count, number, cause):
    metadata = {"tokengraft.counts": "words", "tokengraft.format": number}
    table = pa.table({"word": ["aaaa"], "count": [count], "starts": [True]}, metadata=metadata)
    with pa.ipc.new_file(str(tmp_path / "a.counts"), table.schema) as writer:
        writer.write_table(table)
    with pytest.raises(TokengraftError, match=cause):
        WordCounts.load(tmp_path / "a.counts")


def lines_in(path, content):
    path.write_text(content, encoding="utf-8")
    return list(read_lines([str(path)], ReadOptions()))


@pytest.mark.parametrize("first", ['""', '"",""', "\u00a0"])
def test_an_empty_row_above_a_table_is_skipped(tmp_path, first):
    assert lines_in(tmp_path / "a.csv", f"{first}\none two\nthree four\n") == ["one two", "three four"]


def test_a_lone_quote_is_a_broken_record(tmp_path):
    with pytest.raises(TokengraftError, match="line 2: broken record"):
        lines_in(tmp_path / "a.csv", '\n"')


def test_a_table_of_one_blank_cell_has_no_text(tmp_path):
    with pytest.raises(TokengraftError, match="no text"):
        lines_in(tmp_path / "a.csv", '"\n"')


def test_text_with_a_word_where_tar_has_its_mark_is_text(tmp_path):
    text = "a" * 255 + " gustar mucho"
    assert lines_in(tmp_path / "a.txt", text) == [text]
