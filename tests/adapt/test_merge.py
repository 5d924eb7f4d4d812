"""`train` and `merge` as commands, with our models and with anyone else's."""

import shutil

import pytest
from grafting import ARABIC, SAMPLES, hub_file, judge, lines_of, new_pieces, processor, proto, tokens
from sentencepiece import SentencePieceTrainer
from support import ROOT, tokenizer

HAN = ("--replacement-languages", "CJK_merged")


@pytest.mark.parametrize("kind", ["bpe", "unigram"])
def test_training_without_a_base_gives_an_ordinary_model(cli, mistral, tmp_path, kind):
    options = ("--vocab-size", 300, "--model-type", kind, "--output-prefix", tmp_path / "own", "--json")
    assert cli("train", "--training-data", ARABIC, *options).json["pieces"] == 300
    own = processor(tmp_path / "own.model")
    assert (len(own), own.decode(own.encode("في المدينة"))) == (300, "في المدينة")
    assert (
        cli("merge", "--original", mistral, "--new", tmp_path / "own.model", *HAN, "--output", tmp_path / "out").status
        == 0
    )
    assert tokens(tmp_path / "out", lines_of(ARABIC)) < tokens(mistral, lines_of(ARABIC)) * 0.7


def test_a_small_corpus_gives_fewer_pieces_and_says_so(cli, tmp_path):
    result = cli("train", "--training-data", ARABIC, "--vocab-size", 32000, "--output-prefix", tmp_path / "own")
    assert f"offers only {len(processor(tmp_path / 'own.model')):,} of 32,000 pieces" in result.out


@pytest.mark.parametrize(
    ("name", "kind"), [("mistral", "bpe"), ("mistral", "unigram"), ("llm-jp", "unigram"), ("xlm-r", "bpe")]
)
def test_anyones_model_merges_with_the_promises_kept(cli, shared, mistral, hub_model, tmp_path, name, kind):
    base = mistral if name == "mistral" else shared / "bases/llm-jp.model"
    if name == "xlm-r":
        base = shutil.copy(
            hub_file(hub_model("FacebookAI/xlm-roberta-base"), "sentencepiece.bpe.model"), tmp_path / "x.model"
        )
    lines = lines_of(shared / "corpora/ar.train.txt.gz", 1500) + lines_of(shared / "corpora/keep/en.txt", 300)
    options = {"model_type": kind, "vocab_size": 4000, "split_by_number": False, "user_defined_symbols": ["<x>"]}
    SentencePieceTrainer.train(
        sentence_iterator=iter(lines), model_prefix=tmp_path / "theirs", minloglevel=2, **options
    )
    assert (
        cli("merge", "--original", base, "--new", tmp_path / "theirs.model", *HAN, "--output", tmp_path / "out").status
        == 0
    )
    verdict = judge(shared, base, tmp_path / "out", ["Arabic"], shared / "corpora/ar.test.txt")
    assert verdict["share_of_lines_changed"]["en.txt"] == 0
    assert verdict["fertility"] < verdict["base_fertility"] * (1 if name == "xlm-r" else 0.55)


def test_a_trained_model_loads_and_merges_into_other_ids_or_another_base(cli, mistral, tmp_path):
    goal = (*HAN, "--vocab-size", 1459)
    cli("train", "--original", mistral, "--training-data", ARABIC, *goal, "--output-prefix", tmp_path / "new")
    new, lines = tmp_path / "new.model", lines_of(ARABIC)
    assert tokens(new, lines) < tokens(mistral, lines) / 2
    keep = tmp_path / "keep.txt"
    keep.write_text("\n".join(SAMPLES["Russian"] + lines[:1]))
    options = ("--replacement-languages", "cyrillic,greek", "--keep-text", keep, "--vocab-size", 300)
    assert cli("merge", "--original", mistral, "--new", new, *options, "--output", tmp_path / "a").status == 0
    assert len(new_pieces(mistral, tmp_path / "a")) == 300
    assert processor(tmp_path / "a").encode(lines_of(keep)) == processor(mistral).encode(lines_of(keep))

    other = mistral.with_name("mistral_instruct_tokenizer_240323.model.v3")
    assert cli("merge", "--original", other, "--new", new, *HAN, "--output", tmp_path / "b").status == 0
    assert tokens(tmp_path / "b", lines) < tokens(other, lines) / 2
    assert proto(tmp_path / "b").pieces[:771] == proto(other).pieces[:771]


def test_single_stage_commands_do_not_import_prefect(mistral, tmp_path):
    trace = {"PYTHONPROFILEIMPORTTIME": "1"}
    for args in (
        ("train", "--original", mistral, "--training-data", ARABIC, *HAN, "--output-prefix", "new"),
        ("merge", "--original", mistral, "--new", "new.model", *HAN, "--output", "out"),
    ):
        result = tokenizer(*args, env=trace, cwd=tmp_path)
        assert result.returncode == 0
        assert "sentencepiece" in result.stderr
        assert "prefect" not in result.stderr
    assert "need new values" in result.stdout
    imported = tokenizer("pipeline", "--help", env=trace).stderr
    assert not any(heavy in imported for heavy in ("prefect", "numpy", "sentencepiece"))


@pytest.mark.parametrize("with_base", [False, True])
def test_train_replaces_its_own_file_and_no_other(cli, mistral, tmp_path, with_base):
    base = ["--original", mistral] * with_base
    train = ("train", *base, "--training-data", ARABIC, "--vocab-size", 200, "--output-prefix", tmp_path / "spiece")
    released = ROOT / "tests/data/format1"
    for earlier, status in ((released / "base/tokenizer.model", 1), (ARABIC, 1), (released / "trained.model", 0)):
        (tmp_path / "spiece.model").write_bytes(earlier.read_bytes())
        assert cli(*train).status == status
        assert ((tmp_path / "spiece.model").read_bytes() == earlier.read_bytes()) == bool(status)
    assert cli(*train).status == 0
