"""A trimmed tokenizer belongs with trimmed weights only."""

import json
import shutil

import pytest
from small_models import adapt, editing, llama
from support import EXAMPLES

from tokengraft.verify.completeness import special_ids
from tokengraft.verify.folder import CheckedFolder

GPT2 = "openai-community/gpt2"


@pytest.fixture(scope="module")
def trimmed(trim, hub_model):
    return trim(hub_model(GPT2), "Latin")


@pytest.fixture(scope="module")
def adapted(trimmed, tmp_path_factory):
    return adapt(trimmed, EXAMPLES / "arabic.txt", tmp_path_factory.mktemp("adapted") / "ar", "--grow", 400)


def test_the_untrimmed_checkpoint_is_refused(cli, trimmed, adapted, tmp_path):
    smaller = adapt(trimmed, EXAMPLES / "arabic.txt", tmp_path / "ar", "--grow", 20)
    for folder, cause in ((smaller, "the checkpoint was not trimmed"), (adapted, "_token_id is 50256")):
        assert cause in cli("weights", folder, "--checkpoint", GPT2, "--output", tmp_path / "out").err
    assert not (tmp_path / "out").exists()


def test_a_trimmed_checkpoint_is_refused_for_the_untrimmed_tokenizer(cli, trimmed, tmp_path):
    config = json.loads((trimmed / "config.json").read_bytes())
    checkpoint = llama(tmp_path / "small", trimmed, **{key: config[key] for key in ("vocab_size", "eos_token_id")})
    result = cli("weights", GPT2, "--checkpoint", checkpoint, "--output", tmp_path / "out")
    assert f"eos_token_id is {config['eos_token_id']}, '<|endoftext|>'" in result.err


def test_verify_finds_an_end_token_that_the_configs_miss(trimmed, adapted, tmp_path):
    def faults(folder, base=None):
        found = special_ids(CheckedFolder.at(str(folder)), base and CheckedFolder.at(str(base)))
        return [finding.cause for finding in found if finding.fatal]

    assert faults(adapted) == faults(adapted, trimmed) == faults(adapted, GPT2) == faults(trimmed, GPT2) == []
    folder = shutil.copytree(adapted, tmp_path / "stale")
    with editing(folder / "generation_config.json") as config:
        config["eos_token_id"] = 50256
    for base in (None, trimmed, GPT2):
        [cause] = faults(folder, base)
        assert cause.startswith("eos_token_id in generation_config.json is 50256")


def test_the_run_says_that_the_converter_of_llama_cpp_loses_the_tokenizer(trimmed):
    notes = " ".join(json.loads((trimmed / "report.json").read_bytes())["notes"])
    assert 'get_vocab_base_pre return the pre-tokenizer "gpt-2"' in notes
