"""The build flow on a real server, from the command and from Python."""

import json

import pytest

from tokengraft import TokengraftError, Tokenizer, build_tokenizer
from tokengraft.scratch.recipe_file import recipe_text
from tokengraft.storage.store import write_whole

pytestmark = pytest.mark.usefixtures("prefect_server")


def computed(report):
    return {stage["name"] for stage in report["stages"] if not stage["cached"]} - {"publish"}


def test_the_command_builds_measures_and_caches(cli, corpus, auto, write, tmp_path):
    recipe, output = write("mine.toml", recipe_text("gpt2")), tmp_path / "out"
    argv = ["build", "--recipe", recipe, "--training-data", corpus("fi", 5000), "--output", output]
    argv += ["--test-text", corpus("en", 5000), "--store", tmp_path / "store"]
    lines = cli(*argv).out.splitlines()
    size = len(auto(output))
    assert f"The corpus is too small for 25,000 tokens, so the vocabulary is smaller: {size:,} tokens." in lines
    assert {path.name for path in output.iterdir()} == {
        "report.html",
        "report.json",
        "tokenizer.json",
        "tokenizer_config.json",
    }

    recipe.write_text("# A comment changes nothing.\n" + recipe_text("gpt2"))
    report = cli(*argv, "--json").json
    assert (computed(report), report["vocabulary_size"]) == (set(), size)
    test, tokenizer = corpus("en", 5000).read_text("utf-8"), Tokenizer.load(output)
    tokens = sum(len(tokenizer.encode(line)) for line in test.split("\n"))
    assert report["evaluation"]["after"]["fertility"] == pytest.approx(tokens / len(test.split()), abs=1e-3)

    recipe.write_text(recipe_text("gpt2").replace("25000", "300"))
    assert computed(cli(*argv, "--json").json) == {"train", "evaluate"}
    assert Tokenizer.load(output).vocab_size == 300


@pytest.mark.parametrize("one_line", [False, True])
def test_held_out_lines_are_not_trained_on(tmp_path, one_line):
    # Each line has a word of its own, which a word model knows only if it saw the line.
    words = [f"w{i}" for i in range(2000)]
    lines = [f"{' ' * (i % 2)}the  {word}{' ' * (i % 3)}" for i, word in enumerate(words)]
    if one_line:  # it is held out in passages
        lines = [" ".join(line.ljust(150) for line in lines)]
    report = build_tokenizer("sentencepiece", iter(lines), tmp_path, model_type="word", evaluate=True)
    tokenizer, measured = Tokenizer.load(tmp_path), report["evaluation"]["after"]
    unknown = [word for word in words if tokenizer.token_to_id(f"▁{word}") is None]
    assert report["evaluation"]["text"] == "held-out text"
    assert 0 < len(unknown) < len(words) / 2
    assert measured["words"] == pytest.approx(2 * len(unknown), abs=2 * one_line)


def test_char_bpe_deletes_rare_characters_from_its_training_text_only(write, tmp_path):
    corpus = write("a.txt", "the cat sat\n" * 3 + "thjat thjat\nzzz")
    report = build_tokenizer("char-bpe", corpus, tmp_path / "out")
    tokenizer = Tokenizer.load(tmp_path / "out")
    assert tokenizer.tokenize("that zzz") == ["that</w>", "zzz</w>"]
    assert "[UNK]" in tokenizer.tokenize("thjat")
    assert [(dropped["character"], dropped["count"]) for dropped in report["corpus"]["dropped"]] == [("j", 2)]


def test_held_out_lines_do_not_make_a_character_common(tmp_path):
    # Each letter is in three lines, so it is rare as soon as one of them is held out.
    letters = [chr(0x4E00 + i) for i in range(400)]
    lines = [f"{word} {letter}" for letter in letters for word in ("a", "b", "c")]
    report = build_tokenizer("char-bpe", lines, tmp_path, vocab_size=2000, evaluate=True)
    tokenizer, dropped = Tokenizer.load(tmp_path), report["corpus"]["dropped"]
    assert {one["character"] for one in dropped} == {one for one in letters if tokenizer.token_to_id(one) is None}
    assert sum(3 - one["count"] for one in dropped) == report["evaluation"]["after"]["words"] / 2 > 0
    assert f"filter dropped: {len(dropped)}." in (tmp_path / "report.html").read_text("utf-8")


def test_evaluating_a_build_does_not_go_through_the_filter_of_adapting(tmp_path):
    # No character occurs twice, so that filter would leave nothing.
    lines = ["".join(chr(0x4E00 + 5 * n + i) for i in range(5)) for n in range(400)]
    report = build_tokenizer("gpt2", lines, tmp_path, vocab_size=300, evaluate=True)
    measured = report["evaluation"]["after"]
    assert measured["characters"] == 5 * measured["lines"] > 0 and report["corpus"] is None
    assert not {"count", "filter"} & {stage["name"] for stage in report["stages"]}


def test_recipe_corpus_and_result_on_s3(s3, corpus):
    write_whole(f"{s3}/mine.toml", recipe_text("sentencepiece").encode())
    write_whole(f"{s3}/en.txt", corpus("en"))
    build_tokenizer(f"{s3}/mine.toml", f"{s3}/en.txt", f"{s3}/out", vocab_size=500, user_defined_symbols=["<x>"])
    Tokenizer.load(f"{s3}/out").save(f"{s3}/copy")
    copy = Tokenizer.load(f"{s3}/copy")
    assert (copy.vocab_size, copy.token_to_id("<x>")) == (500, 2)


def test_a_failed_build_writes_nothing(cli, corpus, write, tmp_path):
    theirs = write("report.json", json.dumps({"mine": True}))
    with pytest.raises(TokengraftError, match="holds no earlier result"):
        build_tokenizer("bert", corpus("en"), tmp_path)
    with pytest.raises(TokengraftError, match="text_colum"):
        build_tokenizer("bert", corpus("en"), tmp_path / "out", text_colum="body")
    result = cli(
        "build", "--recipe=gpt2", "--training-data", corpus("en"), "--vocab-size=99", "--output", tmp_path / "a"
    )
    assert (result.status, result.out) == (1, "")
    assert result.err.endswith("Raise --vocab-size to at least 257.\n")
    assert "Traceback" not in result.err
    assert list(tmp_path.iterdir()) == [theirs]
