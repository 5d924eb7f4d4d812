"""Tiny models of many architectures, trimmed and grown, then loaded and run by transformers."""

import json
import shutil

import pytest
from small_models import adapt, editing
from support import EXAMPLES, ROOT, module
from tokenizers import Tokenizer

from tokengraft.distill.stages import write_model
from tokengraft.errors import TokengraftError
from tokengraft.results.base import read_id_map
from tokengraft.verify.checks import verify
from tokengraft.verify.completeness import sizes
from tokengraft.verify.folder import CheckedFolder

BYTE_BASE = ROOT / "tests/data/format1/byte-base/tokenizer.json"
ARABIC = EXAMPLES / "arabic.txt"
TEXT = Tokenizer.from_file(str(BYTE_BASE)).get_vocab_size()
SIZE = TEXT + 9  # the last ids are added tokens
ENDS = {"bos_token_id": TEXT, "eos_token_id": TEXT + 1, "pad_token_id": 0}
LAYERS = {"hidden_size": 16, "intermediate_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2}
DECODER = LAYERS | ENDS | {"vocab_size": SIZE, "num_key_value_heads": 2, "head_dim": 8}
SEQ2SEQ = ENDS | {"vocab_size": SIZE, "d_model": 16, "decoder_start_token_id": TEXT + 2}
VISION = LAYERS | {"image_size": 8, "patch_size": 4}
PER_LAYER = {"hidden_size_per_layer_input": 4, "layer_types": ["sliding_attention", "full_attention"]}
GEMMA3N = DECODER | PER_LAYER | {"laurel_rank": 2, "num_kv_shared_layers": 0, "activation_sparsity_pattern": [0.0] * 2}
HALVES = {f"{half}_{key}": 2 for half in ("encoder", "decoder") for key in ("layers", "attention_heads", "ffn_dim")}
MODELS = {
    "gpt2": ("CausalLM", ENDS | {"vocab_size": SIZE, "n_embd": 16, "n_layer": 1, "n_head": 2}),
    "phi": ("CausalLM", DECODER | {"vocab_size": 464}),
    "mamba": ("CausalLM", ENDS | {"vocab_size": SIZE, "hidden_size": 16, "num_hidden_layers": 1}),
    "gemma4_text": ("CausalLM", DECODER | PER_LAYER | {"vocab_size_per_layer_input": SIZE, "global_head_dim": 8}),
    "gemma3n_text": ("CausalLM", GEMMA3N | {"vocab_size_per_layer_input": TEXT}),
    "electra": ("MaskedLM", LAYERS | ENDS | {"vocab_size": SIZE, "embedding_size": 8}),
    "luke": ("MaskedLM", LAYERS | ENDS | {"vocab_size": SIZE, "entity_vocab_size": 700, "entity_emb_size": 8}),
    "bart": ("Seq2SeqLM", SEQ2SEQ | HALVES | {"forced_eos_token_id": TEXT + 1}),
    "t5": ("Seq2SeqLM", SEQ2SEQ | {"d_kv": 8, "d_ff": 8, "num_layers": 1, "num_heads": 2}),
    "llava": (
        "ImageTextToText",
        {
            "text_config": DECODER | {"model_type": "llama"},
            "vision_config": VISION | {"model_type": "clip_vision_model"},
            "image_token_index": SIZE - 1,
        },
    ),
    "mllama": (
        "ImageTextToText",
        {
            "text_config": DECODER | {"vocab_size": SIZE - 1, "cross_attention_layers": [1]},
            "vision_config": VISION
            | {"attention_heads": 2, "num_global_layers": 1, "intermediate_layers_indices": [0]}
            | {"vision_output_dim": 32},
            "image_token_index": SIZE - 1,
        },
    ),
    "apertus1p5_text": ("CausalLM", DECODER | {"vocab_size": 2 * SIZE + 1, "output_vocab_size": TEXT + 3}),
}
GROWING = ["gpt2", "phi", "gemma4_text", "electra", "bart", "llava"]


def auto_class(kind):
    return getattr(module("transformers"), f"AutoModelFor{MODELS[kind][0]}")


def saved(kind, folder):
    module("torch").manual_seed(0)
    config = module("transformers").AutoConfig.for_model(kind, **json.loads(json.dumps(MODELS[kind][1])))
    auto_class(kind).from_config(config).save_pretrained(folder)
    tokenizer = Tokenizer.from_file(str(BYTE_BASE))
    tokenizer.add_special_tokens([f"<|{n}|>" for n in range(SIZE - TEXT)])
    tokenizer.save(str(folder / "tokenizer.json"))
    (folder / "tokenizer_config.json").write_text('{"tokenizer_class": "PreTrainedTokenizerFast"}')
    return folder


def outputs(kind, folder, ids):
    """Loading fails where a tensor's shape is not the config's."""
    model, found = auto_class(kind).from_pretrained(folder, output_loading_info=True)
    assert not found["missing_keys"]
    given = dict.fromkeys(["input_ids", "decoder_input_ids"][: 1 + model.config.is_encoder_decoder])
    return model.eval()(**dict.fromkeys(given, module("torch").tensor([ids]))).logits.detach()


def faults(folder, base=None):
    checks = ("sizes", "special ids", "trimming's promises", "sliced rows", "new rows")
    return [str(one) for one in verify(str(folder), base and str(base)).faults() if one.check in checks]


@pytest.mark.parametrize("kind", MODELS)
def test_a_trimmed_model_loads_and_computes_the_same(trim, tmp_path, kind):
    base = saved(kind, tmp_path)
    if kind == "apertus1p5_text":
        with editing(base / "config.json") as config:
            config["image_token_offset"] = SIZE  # as in the config around this one
    folder = trim(base, "Greek", text=["the cat"], weights=True)
    kept = read_id_map((folder / "id_map.csv").read_bytes())
    ids = [TEXT, 70, 80, kept[kept.index(TEXT) - 1], SIZE - 2]
    before, after = outputs(kind, base, ids), outputs(kind, folder, list(map(kept.index, ids)))
    before = before[..., [i for i in kept if i < before.shape[-1]]]
    assert kept.index(TEXT) < TEXT
    module("torch").testing.assert_close(after, before)
    assert faults(base) == faults(folder, base) == []


@pytest.mark.parametrize("kind", GROWING)
def test_a_grown_model_loads_and_computes_the_same(tmp_path, kind):
    base = saved(kind, tmp_path / "base")
    folder = adapt(base, ARABIC, tmp_path / "ar", "--grow", 70)
    carried = json.loads((folder / "config.json").read_bytes())
    write_model(str(folder), measure=False)
    assert json.loads((folder / "config.json").read_bytes()) == carried
    ids = [TEXT, 70, 80]
    before, after = outputs(kind, base, ids), outputs(kind, folder, ids)
    module("torch").testing.assert_close(after[..., :SIZE], before[..., :SIZE])
    assert outputs(kind, folder, [SIZE + 69]).shape[-1] == SIZE + 70
    assert faults(folder, base) == []


def test_gemma_3ns_image_and_sound_ids_stay_in_line_with_their_offsets(trim, tmp_path):
    base = saved("gemma3n_text", tmp_path)
    with editing(base / "config.json") as config:
        text = dict(config)
        config.clear()
        config |= {"model_type": "gemma3n", "text_config": text, "image_token_id": TEXT + 1}
        config["vision_config"] = {"vocab_size": 4, "vocab_offset": TEXT}
        config["audio_config"] = {"vocab_size": 5, "vocab_offset": TEXT + 4}
    folder = trim(base, "Greek", weights=True)
    first = Tokenizer.from_file(str(folder / "tokenizer.json")).token_to_id("<|0|>")
    with editing(folder / "config.json") as config:
        assert config["vision_config"] == {"vocab_size": 4, "vocab_offset": first}
        assert config["audio_config"] == {"vocab_size": 5, "vocab_offset": first + 4}
        assert config["text_config"]["vocab_size_per_layer_input"] == first < TEXT
        config["vision_config"]["vocab_offset"] = TEXT
    assert "vision_config.vocab_offset" in faults(folder, base)[0]


@pytest.fixture(scope="module")
def with_a_module(tmp_path_factory):
    base = saved("gpt2", tmp_path_factory.mktemp("module"))
    (base / "modules.json").write_text('[{"path": ""}, {"path": "1_Head"}]')
    (base / "1_Head").mkdir()
    (base / "1_Head/config.json").write_text(json.dumps({"in_features": SIZE, "anchor_id": 400}))
    return base


def test_a_modules_unknown_values_stop_a_trim_until_they_have_roles(trim, with_a_module):
    with pytest.raises(TokengraftError, match=r"in_features in 1_Head/config.json .*anchor_id in"):
        trim(with_a_module, "Greek")
    folder = trim(with_a_module, "Greek", roles=["in_features=size", "anchor_id=id"])
    kept = read_id_map((folder / "id_map.csv").read_bytes())
    expected = {"in_features": len(kept), "anchor_id": kept.index(400)}
    assert json.loads((folder / "1_Head/config.json").read_bytes()) == expected


def test_a_modules_unknown_size_stops_growth_until_it_has_a_role(cli, with_a_module, tmp_path):
    train = ["train", "--original", with_a_module, "--training-data", ARABIC, "--output-prefix", tmp_path / "x"]
    assert "--config-values in_features=id" in cli(*train, "--grow", 20).err
    assert "KEY=size" in cli(*train, "--grow", 20, "--config-values", "in_features=rows").err
    folder = adapt(with_a_module, ARABIC, tmp_path / "ar", "--grow", 20, "--config-values", "in_features=size")
    write_model(str(folder), measure=False)
    again = adapt(folder, ARABIC, tmp_path / "again", "--grow", 10)  # the role need not be given twice
    for one, size in ((folder, SIZE + 20), (again, SIZE + 30)):
        assert json.loads((one / "1_Head/config.json").read_bytes()) == {"in_features": size, "anchor_id": 400}


@pytest.mark.parametrize("rows", [SIZE - 2, SIZE + 101])
def test_a_gap_that_the_base_had_is_no_fault_of_the_result(trim, tmp_path, monkeypatch, rows):
    monkeypatch.setitem(MODELS["gpt2"][1], "vocab_size", rows)
    base = saved("gpt2", tmp_path / "base")
    results = [trim(base, "Greek", weights=True), adapt(base, ARABIC, tmp_path / "ar", "--grow", 20)]
    assert "sizes differ" in faults(base)[0]
    for folder in results:
        assert faults(folder) == faults(folder, base) == []
    trained = shutil.copytree(results[1], tmp_path / "trained", ignore=shutil.ignore_patterns("re*"))
    assert not list(sizes(CheckedFolder.at(str(trained)), CheckedFolder.at(str(base))))[:-1]
