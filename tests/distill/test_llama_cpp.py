"""From a base through distillation to llama.cpp."""

from llama_cpp_runs import assert_runs_as_in_transformers
from small_models import SMOL, adapt
from support import EXAMPLES, module, program

from tokengraft.vocab.scripts import scripts_in

TEXT = EXAMPLES / "arabic.txt"


def test_llama_cpp_converts_a_distilled_smollm2_and_writes_arabic(cli, distil, hub_model, tmp_path, monkeypatch):
    module("peft")
    program("convert_hf_to_gguf.py")
    result, trained, gguf = (
        adapt(hub_model(SMOL), TEXT, tmp_path / "ar", "--grow", 60),
        tmp_path / "t",
        tmp_path / "m.gguf",
    )
    monkeypatch.setattr("tokengraft.distill.data._HELD_OUT_TOKENS", 50)
    monkeypatch.setattr("tokengraft.distill.data.own_text", lambda *_: ["The sea is calm today.", "def main():"])
    summary = distil(result, "t", training_data=[str(TEXT)], tokens=150)["weights"]["distillation"]
    assert summary["lora_layers"] == 150 and summary["best_tokens"]
    assert cli("verify", trained, "--original", SMOL).status == 0
    assert cli("gguf", trained, "--output", gguf, "--model", "--outtype", "f32", "--json").json["checked"]

    ids, text = assert_runs_as_in_transformers(gguf, trained, "ذهب الطلاب إلى المكتبة في")
    assert max(ids) >= 49152 and scripts_in(text) == {"Arabic"}
