import re
from pathlib import Path

import prefect
import pytest
from prefect.utilities.names import generate_slug

from tokengraft.flows.naming import is_generated
from tokengraft.settings import Settings
from tokengraft.settings.forms import FROM_DEPLOYMENT, in_users_terms
from tokengraft.settings.languages import BY_LANGUAGE


def test_prefects_names_are_told_from_typed_ones():
    assert all(is_generated(generate_slug(2)) for _ in range(200)) and is_generated("Rustic-Dog")
    assert not any(map(is_generated, ["my-test", "arabic-v2", "first-try", "Thai run", "otter", "Small-test"]))


def test_every_animal_that_the_form_suggests_is_known():
    scripts = Path(prefect.__file__).parent.glob("server/ui-v2/assets/*.js")
    listed = {one for path in scripts for one in re.findall(r"`(Aardvark\.[^`]+)`", path.read_text(encoding="utf-8"))}
    animals = [animal for one in listed for animal in one.split(".") if len(animal) <= 6]
    assert "Vicuña" in animals
    assert [animal for animal in animals if not is_generated(f"Rustic-{animal}")] == []


def test_a_deployments_messages_name_fields(monkeypatch):
    message = "Use --grow or --text-column, not a--grow or --other. Run `tokenizer train --grow 5`."
    assert in_users_terms(message) == message
    monkeypatch.setenv(FROM_DEPLOYMENT, "1")
    assert in_users_terms(message) == message.replace("--grow or --text-column", '"Grow" or "Text Column"')
    with pytest.raises(ValueError, match='"Replacement Languages", or use "Grow"'):
        Settings(original="a", training_data="b", output="c")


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
