"""Runs llama.cpp's convert_hf_to_gguf.py with a vocabulary that is given: run_converter.py KEYS CONVERTER ARGUMENT …

The converter knows a tokenizer by a hash, which adapting changes. So its step that reads the tokenizer gets the keys in
the JSON file KEYS instead. This imports nothing of tokengraft, since the converter must load its own `gguf` package.
"""

import json
import runpy
import sys
from functools import partial
from pathlib import Path
from typing import Any


def add_keys(model: Any, keys: dict[str, tuple[Any, int]]) -> None:
    from gguf import GGUFValueType

    rows = model.gguf_writer.tensors[0]["token_embd.weight"].shape[0]
    if rows != (tokens := len(keys["tokenizer.ggml.tokens"][0])):
        sys.exit(f"It wrote {rows:,} embedding rows for {tokens:,} tokens, which llama.cpp would not load")
    for key, (value, kind) in keys.items():
        model.gguf_writer.add_key_value(key, value, GGUFValueType(kind))


def main() -> None:
    keys, sys.argv = json.loads(Path(sys.argv[1]).read_bytes()), sys.argv[2:]
    sys.path.insert(0, str(Path(sys.argv[0]).parent))
    converter = runpy.run_path(sys.argv[0])
    if "ModelBase" not in converter:
        sys.exit("It is older than May 2025, or is not llama.cpp's")
    initialize = converter["ModelBase"].__init__

    def with_vocabulary(model: Any, *args: Any, **kwargs: Any) -> None:
        initialize(model, *args, **kwargs)
        model.gguf_writer.add_uint32("tokengraft.format", 1)  # near the start, where a later run looks for it
        model.set_vocab = partial(add_keys, model, keys)
        model.get_vocab_base_pre = lambda _: keys["tokenizer.ggml.pre"][0]

    converter["ModelBase"].__init__ = with_vocabulary
    converter["main"]()


if __name__ == "__main__":
    main()
