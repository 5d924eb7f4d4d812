"""Today's architectures, with tiny random models. benchmarks/families.py tries all that transformers lists."""

import shutil

import pytest
from small_models import add_tensor, editing, llama, tensors
from support import module

from tokengraft.errors import TokengraftError

torch, _ = module("torch"), module("accelerate")
from tiny_configs import tiny_model  # noqa: E402


@pytest.mark.parametrize(
    "model_type", ["gemma3n_text", "llama4", "phimoe", "mistral3", "qwen2_5_vl", "mllama", "jamba"]
)
def test_a_family_is_distilled_in_its_own_layout(distil, base, adapted, tmp_path, model_type):
    tiny_model(model_type, 8000).save_pretrained(model := tmp_path / "base")
    for path in base.glob("tokenizer*"):
        shutil.copy(path, model)
    summary = distil(adapted, checkpoint=str(model), tokens=300)["weights"]["distillation"]
    assert summary["best_tokens"] and summary["lora_layers"]
    before, after = tensors(model), tensors(tmp_path / "out")
    assert before.keys() == after.keys()
    changed = [name for name in before if not before[name].equal(after[name])]
    assert len(changed) > summary["lora_layers"] / 2 and not [name for name in changed if "vis" in name]


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"model_type": "blip-2"}, "needs an image"),
        ({"model_type": "home-made", "auto_map": {"AutoModelForCausalLM": "own.Model"}}, "code of its own"),
        ({"model_type": "next-year"}, "no model of the type 'next-year'"),
    ],
)
def test_one_that_cannot_run_is_refused_before_the_corpus_is_read(distil, base, adapted, tmp_path, changes, cause):
    model = shutil.copytree(base, tmp_path / "base")
    with editing(model / "config.json") as config:
        config |= changes
    with pytest.raises(TokengraftError, match=cause):
        distil(adapted, checkpoint=str(model), training_data=[str(tmp_path / "absent.txt")])


def test_a_table_for_multi_token_prediction_moves_with_the_trained_one(cli, distil, small, adapted, tmp_path):
    model, own = llama(tmp_path / "base", small), "model.layers.1.shared_head.head.weight"
    add_tensor(model, own, torch.randn(8000, 16))
    assert cli("weights", adapted, "--checkpoint", model, "--output", tmp_path / "means", "--no-measure-model").out
    notes = distil(adapted, checkpoint=str(model))["weights"]["notes"]
    start, trained = tensors(tmp_path / "means"), tensors(tmp_path / "out")
    change = trained["lm_head.weight"] - start["lm_head.weight"]
    torch.testing.assert_close(trained[own] - start[own], change)
    assert change.any() and any(own in note and "lm_head.weight" in note for note in notes)
