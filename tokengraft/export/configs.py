"""The base's configs and templates, carried over and kept consistent with the new vocabulary."""

import json
from collections.abc import Collection, Mapping

from tokengraft.vocab.source import JSON, model_name
from tokengraft.vocab.tokenizer_json import Document, read_json

TOKENIZER_CONFIG = "tokenizer_config.json"
GENERIC_CLASS = "PreTrainedTokenizerFast"
TOKEN_LISTS = ("additional_special_tokens", "extra_special_tokens")
# These would lead a runtime to the base's own files, or to code that the result does not hold.
_POINTERS = ("auto_map", "fast_tokenizer_files", "merges_file", "tokenizer_file", "vocab_file")


def content(token: str | Document) -> str:
    return token if isinstance(token, str) else token["content"]


def configured_ids(files: Mapping[str, bytes]) -> dict[str, int]:
    """The tokens that the configs add, with the ids that they state."""
    decoder = read_json(files, TOKENIZER_CONFIG).get("added_tokens_decoder", {})
    return read_json(files, "added_tokens.json") | {token["content"]: int(i) for i, token in decoder.items()}


def named_tokens(files: Mapping[str, bytes]) -> list[str]:
    """The special tokens that the configs name. transformers appends any that the vocabulary lacks."""
    config = read_json(files, TOKENIZER_CONFIG) | read_json(files, "special_tokens_map.json")
    tokens = [token for key, token in config.items() if key.endswith("_token") and isinstance(token, str | dict)]
    for listed in (config.get(key) or [] for key in TOKEN_LISTS):
        tokens += listed.values() if isinstance(listed, dict) else listed
    return list(map(content, tokens))


def _without(config: Document, gone: Collection[str]) -> Document:
    edited = dict(config)
    if "added_tokens_decoder" in config:
        decoder = config["added_tokens_decoder"]
        edited["added_tokens_decoder"] = {i: token for i, token in decoder.items() if content(token) not in gone}
    for key in TOKEN_LISTS:
        if isinstance(config.get(key), list):
            edited[key] = [token for token in config[key] if content(token) not in gone]
    return edited


def _sized(config: Document, rows: int) -> Document:
    """A padded matrix may have the rows already. Multimodal models keep the size in `text_config`."""
    edited = dict(config)
    if isinstance(config.get("vocab_size"), int):
        edited["vocab_size"] = max(config["vocab_size"], rows)
    if isinstance(config.get("text_config"), dict):
        edited["text_config"] = _sized(config["text_config"], rows)
    return edited


def carried(files: Mapping[str, bytes], gone: Collection[str], rows: int, settings: Document) -> dict[str, bytes]:
    """Every file but the vocabulary's own. One that needs no edit keeps its bytes."""
    config = read_json(files, TOKENIZER_CONFIG)
    if "auto_map" in config:
        settings = settings | {"tokenizer_class": GENERIC_CLASS}
    edits = {
        TOKENIZER_CONFIG: _without({k: v for k, v in config.items() if k not in _POINTERS}, gone) | settings,
        "special_tokens_map.json": _without(read_json(files, "special_tokens_map.json"), gone),
        "added_tokens.json": {k: v for k, v in read_json(files, "added_tokens.json").items() if k not in gone},
        "config.json": _sized(read_json(files, "config.json"), rows),
    }
    kept = {name: data for name, data in files.items() if name not in (JSON, model_name(list(files)))}
    return kept | {
        name: json.dumps(edited, ensure_ascii=False, indent=2).encode() + b"\n"
        for name, edited in edits.items()
        if edited != read_json(files, name)
    }
