"""Running a GGUF in llama.cpp, beside its folder in transformers."""

import json
import subprocess

from support import module, program


def llama_tokenize(gguf, text, *options):
    argv = [program("llama-tokenize"), "-m", gguf, "--stdin", "--ids", "--no-escape", "--log-disable", *options]
    return json.loads(subprocess.run(argv, input=text.encode(), capture_output=True, check=True).stdout)


def assert_runs_as_in_transformers(gguf, folder, prompt):
    """The same ids for the prompt, and the same greedy text after it. Returns those ids and that text."""
    torch, transformers = module("torch"), module("transformers")
    options = ["-n", "6", "--temp", "0", "-no-cnv", "-c", "256", "-t", "1", "--no-display-prompt"]
    argv = [program("llama-completion"), "-m", gguf, "-p", prompt, "-ctk", "f32", "-ctv", "f32", "-fa", "off", *options]
    run = subprocess.run(argv, capture_output=True, check=True)
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
    ids = tokenizer(prompt)["input_ids"]
    assert llama_tokenize(gguf, prompt) == ids
    model = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    expected = tokenizer.decode(model.generate(torch.tensor([ids]), max_new_tokens=6, do_sample=False)[0, len(ids) :])
    assert expected.strip() and run.stdout.decode(errors="replace").strip() == expected.strip()
    return ids, expected
