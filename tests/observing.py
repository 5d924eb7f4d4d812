"""Prints what AutoTokenizer makes of some folders, as JSON. It runs under any transformers, and uses no code of ours.

Usage: python observing.py SCRATCH all|default FOLDER...
"""

import json
import os
import shutil
import sys
from pathlib import Path

# Model-written. None holds a target script or an added token.
TEXTS = [
    "Hello big world",
    "Answer: ",
    " It's 1984, isn't it?",
    "The <extra_id_0> walks in <mask> park [MASK].",
    "<s>Hello</s>world</s> again<|endoftext|> and",
    "def f(x):\n\treturn x",
    "Ça va? Привет!",
]
CHAT = [{"role": "user", "content": "What is a token?"}, {"role": "assistant", "content": "A piece of text."}]
LOADS = {
    "default": {},
    "add_prefix_space": {"add_prefix_space": True},
    "trainer": {"trust_remote_code": True, "padding_side": "right", "model_max_length": 64, "add_eos_token": True},
    "slow": {"use_fast": False},
}


def attempt(use):
    try:
        return use()
    except Exception as error:
        return {"error": type(error).__name__}


def observe(tokenizer, targets):
    def padded():
        tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
        return dict(tokenizer(TEXTS, padding=True, truncation=True, max_length=9))

    roles = {role: token for role, token in tokenizer.special_tokens_map.items() if role.endswith("_token")}
    uses = {
        "class": lambda: type(tokenizer).__name__,
        "roles": lambda: {role: [token, tokenizer.convert_tokens_to_ids(token)] for role, token in roles.items()},
        "special": lambda: sorted(tokenizer.all_special_tokens),
        "texts": lambda: dict(tokenizer(TEXTS, return_special_tokens_mask=True)),
        "offsets": lambda: tokenizer(TEXTS, return_offsets_mapping=True).offset_mapping,
        "pairs": lambda: dict(tokenizer(TEXTS, TEXTS[::-1], return_token_type_ids=True)),
        "words": lambda: tokenizer(TEXTS[0].split(), is_split_into_words=True).input_ids,
        "decoded": lambda: tokenizer.batch_decode(tokenizer(TEXTS).input_ids, skip_special_tokens=True),
        "chat": lambda: dict(tokenizer.apply_chat_template(CHAT, return_dict=True)),
        "limit": lambda: tokenizer.model_max_length,
        "targets": lambda: tokenizer(targets, add_special_tokens=False).input_ids,
        "padded": padded,
    }
    return {name: attempt(use) for name, use in uses.items()}


def observe_folder(folder, scratch, loads, targets):
    from transformers import AutoTokenizer, __version__

    def load(way):
        tokenizer = AutoTokenizer.from_pretrained(folder, **LOADS[way])
        if way == "default" and len(loads) > 1:
            tokenizer.save_pretrained(scratch)
            for config in folder.glob("config.json"):
                shutil.copy(config, scratch)
        return observe(tokenizer, targets)

    # transformers 5 has no slow classes.
    seen = {way: attempt(lambda way=way: load(way)) for way in loads if way != "slow" or __version__ < "5"}
    if len(loads) > 1:
        seen["saved"] = attempt(lambda: observe(AutoTokenizer.from_pretrained(scratch), targets))
    return seen


if __name__ == "__main__":
    scratch, loads, folders = Path(sys.argv[1]), LOADS if sys.argv[2] == "all" else ["default"], sys.argv[3:]
    os.environ.update(HF_MODULES_CACHE=str(scratch / "modules"), HF_HUB_OFFLINE="1", TRANSFORMERS_VERBOSITY="error")
    sys.modules["torch"] = None  # no tokenizer needs it, and it takes seconds to import
    targets = json.load(sys.stdin)
    print(json.dumps({f: observe_folder(Path(f), scratch / str(n), loads, targets) for n, f in enumerate(folders)}))
