import pytest
import sentencepiece
from support import EXAMPLES
from tokenizers import Tokenizer, models

from tokengraft.settings.languages import parse_languages
from tokengraft.vocab.load import load_vocabulary
from tokengraft.vocab.slots import analyze, evictable
from tokengraft.vocab.source import fetch_tokenizer


def by_name(analysis):
    return {language["name"]: language for language in analysis["languages"]}


def test_mistral(cli, mistral):
    analysis = cli("analyze", mistral, "--json").json
    assert (analysis["type"], analysis["pieces"], analysis["special"]) == ("bpe", 32_000, 259)
    assert analysis["habits"]["byte_fallback"] and analysis["habits"]["split_digits"]
    languages = by_name(analysis)
    assert (languages["CJK_merged"]["pieces"], languages["CJK_merged"]["slots"]) == (1459, 1459)
    assert "the" in languages["Latin_merged"]["examples"]
    assert languages.pop("Shared")["slots"] == 0
    assert parse_languages(languages) == list(languages)


def test_slots_are_those_that_a_run_would_free_from_a_byte_level_base(hub_model):
    base = load_vocabulary(fetch_tokenizer(hub_model("openai-community/gpt2")))
    slots = {language["script"]: language["slots"] for language in analyze(base)["languages"]}
    for script in {*slots, "Armenian", "Tamil", "Ethiopic"} - {"Shared"}:
        assert slots.get(script, 0) == len(evictable(base, [script])), script
    assert any("\ufffd" in base.texts[i] for i in evictable(base, ["Han"]))


@pytest.fixture
def standalone(tmp_path):
    sentencepiece.SentencePieceTrainer.train(
        input=EXAMPLES / "arabic.txt",
        model_prefix=tmp_path / "small",
        vocab_size=300,
        user_defined_symbols=["<unused0>", "<unused1>"],
        normalization_rule_name="identity",
        minloglevel=3,
    )
    return tmp_path / "small.model"


def test_without_byte_fallback_single_characters_are_no_slots(cli, standalone):
    base = load_vocabulary(fetch_tokenizer(str(standalone)))
    arabic = by_name(analyze(base))["Arabic_merged"]
    assert arabic["pieces"] - 28 > arabic["slots"] == len(evictable(base, ["Arabic"]))
    lines = [line.split() for line in cli("analyze", standalone).out.splitlines()]
    assert lines[0][:3] == ["Type:", "unigram,", "300"]
    assert ["Arabic_merged", str(arabic["pieces"]), str(arabic["slots"]), *arabic["examples"]] in lines
    assert ["placeholders", "2", "2", "<unused0>", "<unused1>"] in lines


def test_some_pieces_alone(mistral):
    base = load_vocabulary(fetch_tokenizer(str(mistral)))
    analysis = analyze(base, [base.ids["▁the"], base.ids["中"]])
    assert analysis["pieces"] == 2
    assert {name: one["examples"] for name, one in by_name(analysis).items()} == {
        "CJK_merged": ["中"],
        "Latin_merged": ["the"],
    }


def test_a_word_level_model_is_refused(cli, tmp_path):
    Tokenizer(models.WordLevel({"[UNK]": 0}, unk_token="[UNK]")).save(str(tmp_path / "tokenizer.json"))
    outcome = cli("analyze", tmp_path)
    assert outcome.status == 1 and "WordLevel" in outcome.err
