"""Running a GGUF in llama.cpp, beside its folder in transformers."""

import json
import re
import struct
import subprocess

from support import module, program


def _tokenized(gguf, text, *options):
    argv = [program("llama-tokenize"), "-m", gguf, "--stdin", "--no-escape", "--log-disable", *options]
    return subprocess.run(argv, input=text.encode(), capture_output=True, check=True).stdout


def llama_tokenize(gguf, text, *options):
    return json.loads(_tokenized(gguf, text, "--ids", *options))


def llama_writes(gguf, prompt, count):
    """The ids of the prompt and of greedy text after it.

    They are read from the saved session, since on a busy machine the program can end before it has printed them.
    """
    session = gguf.with_suffix(".session")
    options = ["-n", str(count + 1), "--temp", "0", "-no-cnv", "-c", "256", "-t", "1"]  # the last token is not saved
    options += ["-ctk", "f32", "-ctv", "f32", "-fa", "off", "--prompt-cache", session, "--prompt-cache-all"]
    subprocess.run([program("llama-completion"), "-m", gguf, "-p", prompt, *options], capture_output=True, check=True)
    saved = session.read_bytes()
    session.unlink()
    _magic, _version, length = struct.unpack_from("<3I", saved)
    return list(struct.unpack_from(f"<{length}i", saved, 12))


def llama_spells(gguf, text):
    """The text of its tokens, joined again."""
    listed = _tokenized(gguf, text, "--no-bos")
    return b"".join(re.findall(rb"(?s) *\d+ -> '(.*?)'\n", listed)).decode()


def assert_runs_as_in_transformers(gguf, folder, prompt):
    """The same ids for the prompt, and the same greedy text after it. Returns those ids and that text."""
    torch, transformers = module("torch"), module("transformers")
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
    ids = tokenizer(prompt)["input_ids"]
    assert llama_tokenize(gguf, prompt) == ids
    model = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    expected = model.generate(torch.tensor([ids]), max_new_tokens=6, do_sample=False)[0].tolist()
    assert llama_writes(gguf, prompt, 6) == expected
    text = tokenizer.decode(expected[len(ids) :])
    assert text.strip() and llama_spells(gguf, prompt + text).strip() == (prompt + text).strip()
    return ids, text
