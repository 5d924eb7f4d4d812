"""transformers restores a class's own split pattern in silence, so each way to load a result is pinned here."""

import json
import re
import shutil
from pathlib import Path

import pytest
from grafting import lines_of
from ranked_bases import json_ids, notes
from small_models import adapt, editing
from support import module
from transformers import AutoTokenizer

from tokengraft import Tokenizer
from tokengraft.vocab.export.classes import FORCED_CLASSES

CLASSES = {"llama": "PreTrainedTokenizerFast", "qwen2": "Qwen2Tokenizer", "qwen3": "Qwen2Tokenizer", "gpt2": None}
JOIN = ("--grow", 150, "--join-marks")


def loaded_ids(folder, lines, **options):
    return AutoTokenizer.from_pretrained(folder, **options)(lines, add_special_tokens=False).input_ids


@pytest.fixture(autouse=True)
def modules_cache(monkeypatch, tmp_path_factory):
    """transformers copies a trusted module there."""
    cache = Path(tmp_path_factory.getbasetemp(), "modules")
    monkeypatch.setattr("transformers.dynamic_module_utils.HF_MODULES_CACHE", str(cache))


@pytest.fixture(scope="module")
def joined(alibaba, tamil, tmp_path_factory):
    """From a base with no config.json."""
    return adapt(alibaba, tamil, tmp_path_factory.mktemp("joined") / "ta", *JOIN)


def model(folder, tokenizer, model_type):
    transformers = module("transformers")
    module("torch")
    shutil.copytree(tokenizer, folder)
    sizes = {"vocab_size": 6003, "hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2}
    sizes |= {} if model_type == "gpt2" else {"intermediate_size": 12, "num_key_value_heads": 2}
    config = transformers.AutoConfig.for_model(model_type, bos_token_id=6000, eos_token_id=6000, **sizes)
    transformers.AutoModelForCausalLM.from_config(config).save_pretrained(folder)
    (folder / "tokenizer_config.json").write_text(json.dumps({"tokenizer_class": CLASSES[model_type]}))
    if model_type == "gpt2":
        with editing(folder / "tokenizer.json") as document:
            document["normalizer"], document["pre_tokenizer"] = None, document["decoder"] | {"add_prefix_space": False}
    return folder


@pytest.mark.parametrize("model_type", CLASSES)
def test_the_pattern_survives_loading_and_saving(cli, alibaba, tamil, many_scripts, tmp_path, model_type):
    base = model(tmp_path / "base", alibaba, model_type)
    folder = adapt(base, tamil, tmp_path / "ta", *JOIN)
    assert cli("weights", folder, "--no-measure-model").status == 0
    lines = many_scripts[::5]
    ids, loaded = json_ids(folder, lines), AutoTokenizer.from_pretrained(folder)
    assert len(loaded.backend_tokenizer.pre_tokenizer.pre_tokenize_str("தமிழ்")) == 1
    assert loaded(lines, add_special_tokens=False).input_ids == ids
    assert loaded.special_tokens_map == AutoTokenizer.from_pretrained(base).special_tokens_map
    loaded.save_pretrained(tmp_path / "saved")
    shutil.copy(folder / "config.json", tmp_path / "saved")
    assert loaded_ids(tmp_path / "saved", lines) == json_ids(tmp_path / "saved", lines) == ids
    assert cli("verify", folder, "--original", base).status == 0
    assert loaded_ids(folder, lines, trust_remote_code=True) == ids
    assert ("auto_map" in (folder / "tokenizer_config.json").read_text()) == (model_type == "qwen2")


@pytest.mark.parametrize("model_type", ["llama", "gpt2", "roberta", "qwen3", "qwen2_vl", *FORCED_CLASSES])
def test_every_model_type_follows_the_file(joined, tamil, tmp_path, model_type):
    folder, lines = shutil.copytree(joined, tmp_path / "ta"), lines_of(tamil, 5)
    (folder / "config.json").write_text(json.dumps({"model_type": model_type}))
    assert loaded_ids(folder, lines) == loaded_ids(folder, lines, trust_remote_code=True) == json_ids(folder, lines)


@pytest.mark.parametrize("trust", [False, True])
def test_the_module_survives_saving_or_is_restored(cli, joined, tamil, tmp_path, trust):
    lines, saved = lines_of(tamil, 5), tmp_path / "saved"
    Tokenizer.load(joined).save(tmp_path / "copy")
    AutoTokenizer.from_pretrained(tmp_path / "copy", trust_remote_code=trust).save_pretrained(saved)
    (saved / "config.json").write_text('{"model_type": "qwen2"}')
    assert ("tokenization_generic.py is missing" in cli("verify", saved).err) == (not trust)
    assert cli("verify", saved, "--restore", "--json").json["restored"] == (
        [] if trust else ["tokenization_generic.py"]
    )
    assert loaded_ids(saved, lines) == loaded_ids(saved, lines, trust_remote_code=True) == json_ids(joined, lines)


def test_the_auto_map_of_an_earlier_release_is_mended(cli, joined, tamil, tmp_path):
    folder = shutil.copytree(joined, tmp_path / "old", ignore=shutil.ignore_patterns("*.py"))
    with editing(folder / "tokenizer_config.json") as config:
        config["auto_map"] = {"AutoTokenizer": [None, "load_this_without_trust_remote_code.PreTrainedTokenizerFast"]}
    assert "trust_remote_code=True fails" in str(cli("verify", folder, "--json").json["warnings"])
    again, lines = adapt(folder, tamil, tmp_path / "again", "--grow", 5), lines_of(tamil, 5)
    assert cli("verify", folder, "--restore").status == 0
    for one in (folder, again):
        assert loaded_ids(one, lines, trust_remote_code=True) == json_ids(one, lines)


def test_verify_notices_the_old_pattern_before_and_after_saving(cli, alibaba, joined, tmp_path):
    folder = shutil.copytree(joined, tmp_path / "ta")
    (folder / "config.json").write_text('{"model_type": "qwen2"}')
    with editing(folder / "tokenizer_config.json") as config:
        del config["auto_map"]
    found = cli("verify", folder)
    assert "loads a Qwen2Tokenizer, which gives other ids than tokenizer.json on plain" in found.err
    with editing(shutil.copytree(folder, tmp_path / "mended") / "tokenizer_config.json") as config:
        config |= json.loads(re.search("Add ({.*}) to", found.out)[1])
    assert cli("verify", tmp_path / "mended").status == 0
    AutoTokenizer.from_pretrained(folder).save_pretrained(folder)
    assert "the split pattern always cuts at a mark" in cli("verify", folder).err
    (folder / "replaced_ids.csv").unlink()
    assert "the split pattern always cuts at a mark" in cli("verify", folder, "--original", alibaba).err


def test_adapting_the_result_again_keeps_the_pattern(joined, shared, tamil, tmp_path):
    corpus = tmp_path / "ti.txt"
    corpus.write_text("\n".join(lines_of(shared / "corpora/small/ti.train.txt", 50)))
    folder, lines = adapt(joined, corpus, tmp_path / "both", "--grow", 50), lines_of(tamil, 5)
    (folder / "config.json").write_text('{"model_type": "qwen2"}')
    assert loaded_ids(folder, lines) == json_ids(joined, lines)


def test_the_run_names_the_runtimes_that_will_not_follow(joined):
    for runtime in ("tiktoken", "qwen.tiktoken", "llama.cpp", "qwen35", "Qwen2Tokenizer", "trust_remote_code"):
        assert runtime in notes(joined) and runtime in (joined / "report.html").read_text()
