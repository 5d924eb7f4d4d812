import pytest

from tokengraft.adapt.settings import Settings
from tokengraft.settings.forms import FROM_DEPLOYMENT, in_users_terms
from tokengraft.settings.languages import BY_LANGUAGE
from tokengraft.trim.settings import TrimSettings


def test_a_deployments_messages_name_fields(monkeypatch):
    message = "Use --grow or --text-column, not a--grow or --other. Run `tokenizer train --grow 5`."
    assert in_users_terms(message) == message
    monkeypatch.setenv(FROM_DEPLOYMENT, "1")
    assert in_users_terms(message) == message.replace("--grow or --text-column", '"Grow" or "Text Column"')
    with pytest.raises(ValueError, match='"Replacement Languages", or use "Grow"'):
        Settings(original="a", training_data="b", output="c", replacement_languages=[])
    with pytest.raises(ValueError, match='Give "Keep Languages", such as Latin, or "Keep Text"'):
        TrimSettings(original="a", output="c")


def test_a_schedule_with_only_the_required_fields_gets_auto(monkeypatch):
    required = {"original": "a", "training_data": "b", "output": "c"}
    with pytest.raises(ValueError, match="nowhere to go"):
        Settings(**required)
    monkeypatch.setenv(FROM_DEPLOYMENT, "1")
    assert Settings(**required).replacement_languages == ["auto"]
    assert Settings(**required, grow=5).replacement_languages == []


def test_spaces_around_a_pasted_path_go_only_where_a_form_hid_them(monkeypatch):
    pasted = {"original": [" a "], "training_data": "/b c ", "output": "/d\u00a0", "store": " ", "grow": 1}
    assert Settings(**pasted).output == "/d\u00a0"
    monkeypatch.setenv(FROM_DEPLOYMENT, "1")
    settings = Settings(**pasted)
    assert (settings.original, settings.training_data, settings.output, settings.store) == (["a"], ["/b c"], "/d", None)


def test_a_folded_field_means_the_same_in_its_section_and_beside_it():
    required = {"original": "a", "training_data": "b", "output": "c"}
    assert Settings(**required, pieces={"grow": 5}, model={"gguf": True}) == Settings(**required, grow=5, gguf=True)
    with pytest.raises(ValueError, match="grow has one value in pieces and another beside it"):
        Settings(**required, pieces={"grow": 5}, grow=6)


def test_what_the_form_sends_is_tidied():
    settings = Settings(
        original=["a\n"],
        training_data="b\r\n",
        output="/c d\n",
        reading={"text_column": "body\n"},
        replacement_languages=["CJK_merged Hiragana Katakana (Japanese)"],
        target_languages=BY_LANGUAGE,
    )
    assert (settings.original, settings.training_data, settings.output) == (["a"], ["b"], "/c d")
    assert settings.reading.text_column == "body"
    assert settings.replacement_languages == ["CJK_merged", "Hiragana", "Katakana"]
    assert "Ethiopic" in settings.target_languages
