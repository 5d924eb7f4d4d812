"""A trimmed tokenizer keeps its class, so AutoTokenizer treats the text that it kept as the base's does."""

import pytest
from grafting import SAMPLES
from observing import TEXTS
from transformers import AutoTokenizer


@pytest.mark.parametrize("repo", ["google/flan-t5-small", "FacebookAI/roberta-base"])
def test_it_gives_the_same_tokens_and_verify_agrees(cli, trim, hub_model, repo):
    folder = trim(hub_model(repo), text=[*TEXTS, *SAMPLES["English"]])
    before, after = (AutoTokenizer.from_pretrained(one) for one in (repo, folder))
    assert type(after) is type(before) and len(after) < len(before) / 2
    assert [after(text, text).tokens() for text in TEXTS] == [before(text, text).tokens() for text in TEXTS]
    assert "the base's AutoTokenizer" in cli("verify", folder, "--original", repo, "--json").json["checks"]
