import pytest

from tokengraft import TokengraftError
from tokengraft.scratch import BUILT_IN
from tokengraft.scratch.recipe import BLOCKS, REQUIRED, Block
from tokengraft.scratch.recipe_file import load_recipe, recipe_text


@pytest.mark.parametrize("name", BUILT_IN)
def test_a_printed_recipe_is_the_built_in_one(cli, write, name):
    assert load_recipe(str(write("mine.toml", cli("recipe", name).out))) == load_recipe(name.upper())
    assert name in cli("recipe").out


def test_a_file_as_people_save_it(write):
    typed = recipe_text("bert").replace('"Lowercase"', '"lower_case"').replace("vocab_size", "Vocab-Size")
    saved = "\ufeff\n" + typed.replace("pre_tokenizers", "pretokenizer").replace("\n", "  \r\n\r\n")
    assert load_recipe(str(write("Mine.TOML", saved))) == load_recipe("bert")


@pytest.mark.parametrize(
    ("name", "old", "new", "message"),
    [
        ("bert", '"NFD"', '"NFX"', r"normalizers\[0\].type cannot be 'NFX'. Choose from: BertNormalizer, .*NFKD"),
        ("bert", "[decoder]", "[decode]", r"'decode' is not a known key. Choose from: .*decoder"),
        ("bert", "vocab_size", "size", r"'trainer.size' is not a known key. Choose from: vocab_size, min_frequency"),
        ("bert", "25000", '"many"', r"trainer.vocab_size cannot be 'many'. .*integer"),
        ("bert", "25000", "0", r"trainer.vocab_size cannot be 0"),
        ("bert", "vocab_size = 25000", "", r"trainer.vocab_size is missing"),
        ("bert", "25000", "25,000", r"not valid TOML.*line 11"),
        ("bert", 'cls_token = "[CLS]"', 'cls_token = "<s>"', r"special_tokens.cls_token cannot be '<s>'.*\[MASK\]"),
        ("bert", 'unk_token = "[UNK]"', "", r"special_tokens.unk_token is missing"),
        ("bert", '"[PAD]", "[CLS]"', '"[PAD]", "[PAD]"', r"'\[PAD\]' is named twice"),
        ("bert", "$B:1", "", r"post_processor.pair must hold \$A and \$B"),
        ("bert", 'single = "[CLS]', 'single = "[BOS]', r"post_processor.single cannot hold '\[BOS\]'. Choose from"),
        ("bert", "format = 1", "format = 2\nnovel = 1", r"format 2 is that of a newer tokengraft"),
        ("bert", 'prefix = "##"\n\n[tr', 'prefix = "@@"\n\n[tr', r"decoder.prefix must be '@@'"),
        ("char-bpe", '\nsuffix = "</w>"', '\nsuffix = "_"', r"decoder.suffix must be '</w>'"),
        ("gpt2", 'type = "BPE"', "", r"model.type is missing. Choose from: BPE, SentencePiece, Unigram"),
        ("gpt2", "trim_offsets = false", 'trim_offsets = "no"', r"post_processor.trim_offsets cannot be 'no'"),
        ("gpt2", "25000", "300\nlimit_alphabet = 9", r"all 256 bytes"),
        ("gpt2", '[decoder]\ntype = "ByteLevel"', "", r"decoder must hold a ByteLevel block"),
        ("xlnet", '"left"', '"up"', r"transformers.padding_side cannot be 'up'. Choose from: left, right"),
        ("xlnet", " {2,}", "(", r"normalizers: the Replace block is not valid"),
        ("xlnet", 'regex = " {2,}", ', "", r"normalizers\[4\] needs exactly one of: pattern"),
        ("sentencepiece", '"bpe"', '"bp"', r"model.model_type cannot be 'bp'. Choose from: bpe, unigram, char, word"),
        ("sentencepiece", "format = 1", 'normalizers = "NFC"', r"normalizers: SentencePiece has its own"),
    ],
)
def test_a_mistake_names_the_key_and_the_choices(write, name, old, new, message):
    assert old in recipe_text(name)
    with pytest.raises(TokengraftError, match=f"mine.toml.*{message}"):
        load_recipe(str(write("mine.toml", recipe_text(name).replace(old, new))))


@pytest.mark.parametrize(
    ("content", "message"),
    [(b"", "model.type is missing"), ("é".encode("utf-16"), "not UTF-8"), (b"#" * 2**21, "1 MB")],
    ids=len,
)
def test_a_file_that_is_no_recipe(write, content, message):
    with pytest.raises(TokengraftError, match=message):
        load_recipe(str(write("mine.toml", content)))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--recipe", "roberta"], "There is no recipe roberta. Give a TOML file, or one of: bert, gpt2, xlnet"),
        (["--recipe", "bert", "--model-type", "char"], "are for the sentencepiece recipe"),
        (["--recipe", "sentencepiece", "--user-defined-symbols", "<pad>"], "named twice"),
        (["--recipe", "bert", "--vocab-size", "0"], "vocab_size"),
    ],
)
def test_bad_options_are_refused_before_any_work(cli, tmp_path, options, message):
    result = cli("build", *options, "--training-data", "absent.txt", "--output", tmp_path / "out")
    assert (result.status, result.out, list(tmp_path.iterdir())) == (1, "", [])
    assert message in result.err


@pytest.mark.parametrize("section", ["normalizers", "pre_tokenizers", "decoder"])
def test_the_library_has_every_block_and_option_of_the_catalog(section, capfd):
    values = {"behavior": "isolated", "prepend_scheme": "first", "length": 1, "regex": "x"}
    values |= dict.fromkeys(["content", "delimiter", "prefix", "prepend", "replacement", "suffix"], "x")
    recipe = load_recipe("bert")
    for name, types in BLOCKS[section].items():
        options = {key: values.get(key, True) for key in types if key != "pattern"}
        assert set(REQUIRED.get(name, [])) <= options.keys()
        setattr(recipe, section, [Block(type=name, options=options)])
        assert type(recipe.component(section)).__name__ == name
    assert capfd.readouterr().out == ""  # the library only prints that it ignored an option


def test_a_misspelt_name_is_no_relative_path_on_a_worker(monkeypatch):
    monkeypatch.setenv("TOKENGRAFT_NO_WORKING_FOLDER", "1")
    with pytest.raises(TokengraftError, match=r"no recipe brt\. Did you mean bert"):
        load_recipe("brt")
