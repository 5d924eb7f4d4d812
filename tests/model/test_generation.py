import pytest
from support import module

from tokengraft.vocab.scripts import sample_lines

module("torch")
from tokengraft.model.comparing import ENGLISH, fault, judged, prompts_from, warnings  # noqa: E402


@pytest.mark.parametrize(
    ("prompt", "text", "found"),
    [
        ("ሰላም እና", " ጤና ይስጥልኝ", None),
        ("ሰላም እና", " ጤና ይስ\ufffd", None),
        ("ሰላም እና", " ጤ\ufffdና", "is not valid UTF-8"),
        ("ሰላም እና", "\ufffd\ufffd", "is not valid UTF-8"),
        ("The council", " في المدينة the", "leaves the prompt's script"),
        ("في عام", " 2010 (BBC) أعلنت الحكومة", None),
        ("東京都", "はとてもきれいです", None),
        ("في عام", " 2010" + " في" * 9, "repeats itself"),
        ("The end", "", None),
    ],
)
def test_faults(prompt, text, found):
    assert fault(prompt, text) == found


def test_only_a_fault_that_the_base_lacks_is_warned_of():
    prompts, broken = ["ሰላም", "እና"], [" ጤ\ufffdና"] * 2
    assert not list(warnings(judged(prompts, broken, broken)))
    (warning,) = warnings(judged(prompts, [broken[0], " ጤና"], broken))
    assert "1 of 2 prompts, such as 'እና'" in warning and "not valid UTF-8" in warning


def test_prompts_are_built_in_and_in_the_language_of_the_text():
    *german, _, _ = prompts = prompts_from(
        ["Herr Geheim wohnt seit drei Jahren in der Nähe des Bahnhofs und zahlt nicht."]
    )
    built_in = "\n" + "\n".join(sample_lines()["German"])
    assert prompts[4:] == ENGLISH and all(f"\n{prompt} " in built_in for prompt in german)
    assert prompts_from(["ሰላም እና ጤና", *["እና"] * 5]) == ["እና", *ENGLISH]
