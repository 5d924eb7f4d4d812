"""From a base through distillation to llama.cpp."""

import re
import subprocess
import sys

from small_models import SMOL, adapt
from support import EXAMPLES, module, program

from tokengraft.vocab.scripts import scripts_in

TEXT = EXAMPLES / "arabic.txt"


def test_llama_cpp_converts_a_distilled_smollm2_and_writes_arabic(cli, distil, hub_model, tmp_path, monkeypatch):
    torch, transformers = module("torch"), module("transformers")
    module("peft")
    converter, completion = program("convert_hf_to_gguf.py"), program("llama-completion")
    result, trained, gguf = (
        adapt(hub_model(SMOL), TEXT, tmp_path / "ar", "--grow", 60),
        tmp_path / "t",
        tmp_path / "m.gguf",
    )
    monkeypatch.setattr("tokengraft.distill.course._HELD_OUT_TOKENS", 50)
    monkeypatch.setattr("tokengraft.distill.replay.own_text", lambda *_: ["The sea is calm today.", "def main():"])
    summary = distil(result, "t", training_data=[str(TEXT)], tokens=150)["weights"]["distillation"]
    assert summary["lora_layers"] == 210 and summary["best_tokens"]
    assert cli("verify", trained, "--original", SMOL).status == 0
    subprocess.run([sys.executable, converter, trained, "--outtype", "f32", "--outfile", gguf], check=True)

    prompt, tokenizer = "ذهب الطلاب إلى المكتبة في", transformers.AutoTokenizer.from_pretrained(trained)
    options = ["-n", "8", "--temp", "0", "-no-cnv", "-c", "256", "-t", "1", "--verbose-prompt", "--no-display-prompt"]
    run = subprocess.run([completion, "-m", gguf, "-p", prompt, *options], capture_output=True, check=True)
    ids = tokenizer(prompt)["input_ids"]
    assert max(ids) >= 49152
    assert list(map(int, re.findall(rb"(\d+) -> '", run.stderr))) == ids
    model = transformers.AutoModelForCausalLM.from_pretrained(trained, dtype=torch.float32)
    expected = tokenizer.decode(model.generate(torch.tensor([ids]), max_new_tokens=8, do_sample=False)[0, len(ids) :])
    assert run.stdout.decode(errors="replace").strip() == expected.strip() and scripts_in(expected) == {"Arabic"}
