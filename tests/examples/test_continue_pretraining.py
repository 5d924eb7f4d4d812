"""From a result through the recipe to llama.cpp."""

import json
import re
import runpy
import subprocess
import sys

import pytest
from small_models import SMOL, adapt, contents, cut_down, llama, tensors
from support import EXAMPLES, module, program

from tokengraft.vocab.scripts import scripts_in

TEXT = EXAMPLES / "arabic.txt"


@pytest.fixture(scope="module")
def recipe():
    module("peft")
    module("torch").set_num_threads(1)
    main = runpy.run_path(str(EXAMPLES / "continue_pretraining.py"))["main"]
    return lambda folder, output, *more: main(
        list(map(str, [folder, "--training-data", TEXT, "--output", output, "--length", 32, "--batch-size", 1, *more]))
    )


@pytest.fixture(scope="module")
def small(mistral, tmp_path_factory):
    return cut_down(mistral, tmp_path_factory.mktemp("small") / "small.model")


@pytest.mark.parametrize("tied", [True, False])
def test_the_new_rows_train_first_and_then_the_layers(cli, recipe, small, tmp_path, tied):
    base = llama(tmp_path / "base", small, tie_word_embeddings=tied)
    result = adapt(base, TEXT, tmp_path / "ar", "--replacement-languages", "Greek_merged", "--grow", 40)
    with pytest.raises(SystemExit, match="has no new rows"):
        recipe(result, tmp_path / "early")
    assert cli("weights", result).status == 0
    new_ids, start = set(json.loads((result / "report.json").read_bytes())["new_ids"]), tensors(result)
    tables = {"model.embed_tokens.weight", *["lm_head.weight"] * (not tied)}

    for lora_steps in (0, 2):
        recipe(result, out := tmp_path / f"lora-{lora_steps}", "--row-steps", 2, "--lora-steps", lora_steps)
        end = tensors(out)
        assert end.keys() == start.keys()
        changed = {name for name in start if not start[name].equal(end[name])}
        assert changed == tables | {name for name in start if "_proj" in name and lora_steps}
        for name in tables:
            rows = set((start[name] != end[name]).any(1).nonzero()[:, 0].tolist())
            assert rows <= new_ids and min(rows) < 8000 <= max(rows)
        assert cli("verify", out, "--original", base).status == 0
        before, after = contents(result), contents(out)
        assert before.keys() == after.keys() >= {"tokenizer.model", "chat_template.jinja"}
        assert all(before[name] == after[name] for name in before if name.startswith(("tokenizer", "chat")))
    with pytest.raises(SystemExit, match="exists"):
        recipe(result, out)


def test_llama_cpp_converts_a_trained_smollm2_and_writes_arabic(cli, recipe, hub_model, tmp_path):
    torch, transformers = module("torch"), module("transformers")
    converter, completion = program("convert_hf_to_gguf.py"), program("llama-completion")
    result, trained, gguf = (
        adapt(hub_model(SMOL), TEXT, tmp_path / "ar", "--grow", 60),
        tmp_path / "t",
        tmp_path / "m.gguf",
    )
    assert cli("weights", result).status == 0
    recipe(result, trained, "--row-steps", 1, "--lora-steps", 1)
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
