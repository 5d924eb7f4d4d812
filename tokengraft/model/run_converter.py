"""Runs llama.cpp's convert_hf_to_gguf.py with a vocabulary that is given: run_converter.py KEYS CONVERTER ARGUMENT …

The converter knows a tokenizer by a hash, which adapting changes, and misreads some vocabularies. So the keys in the
JSON file KEYS go over what its own vocabulary step writes. This imports nothing of tokengraft, since the converter must
load its own `gguf` package.
"""

import json
import runpy
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any
from unittest import mock

Keys = dict[str, tuple[Any, int]]
UNREAD = "The converter could not read the tokenizer"
_TOKENS, _TYPES = "tokenizer.ggml.tokens", "tokenizer.ggml.token_type"
# These decide a text's ids. Of the others, such as which token ends a turn, the converter knows each family's.
_OURS = ("model", "pre", "tokens", "token_type", "scores", "merges", "add_space_prefix")


def _run_own_step(set_vocab: Callable[[], None], written: dict[str, Any]) -> None:
    from transformers import AutoTokenizer

    load, before = AutoTokenizer.from_pretrained, dict(written)

    def without_code(*args: Any, **options: Any) -> Any:
        return load(*args, **options | {"trust_remote_code": False})

    try:
        with mock.patch.object(AutoTokenizer, "from_pretrained", without_code):
            set_vocab()
    except Exception:  # of any type, as for a rank file that is named tokenizer.model
        print(UNREAD)
        written.clear()
        written.update(before)


def _token_types(keys: Keys, written: dict[str, Any]) -> list[int]:
    """An added token that the converter takes for a control token is one, though its config may not say so."""
    from gguf import TokenType

    theirs = written[_TYPES].value if _TYPES in written else []
    controls = {i for i, kind in enumerate(theirs) if kind == TokenType.CONTROL}
    ours = enumerate(keys[_TYPES][0])
    return [TokenType.CONTROL if i in controls and kind == TokenType.USER_DEFINED else kind for i, kind in ours]


def add_keys(model: Any, set_vocab: Callable[[], None], keys: Keys) -> None:
    from gguf import GGUFValueType

    rows, written = model.gguf_writer.tensors[0]["token_embd.weight"].shape[0], model.gguf_writer.kv_data[0]
    if rows != (tokens := len(keys[_TOKENS][0])):
        sys.exit(f"It wrote {rows:,} embedding rows for {tokens:,} tokens, which llama.cpp would not load")
    _run_own_step(set_vocab, written)
    keys = keys | {_TYPES: (list(map(int, _token_types(keys, written))), keys[_TYPES][1])}
    for key in _OURS:
        written.pop(f"tokenizer.ggml.{key}", None)
    for key, (value, kind) in keys.items():
        if key not in written:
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
        model.set_vocab = partial(add_keys, model, model.set_vocab, keys)
        model.get_vocab_base_pre = lambda _: keys["tokenizer.ggml.pre"][0]

    converter["ModelBase"].__init__ = with_vocabulary
    converter["main"]()


if __name__ == "__main__":
    main()
