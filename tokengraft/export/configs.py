"""The base's configs and templates, carried over and kept consistent with the new vocabulary."""

import json
from collections.abc import Collection

from tokengraft.vocab.configs import TOKEN_LISTS, content
from tokengraft.vocab.formats import is_vocabulary_name
from tokengraft.vocab.names import ADDED_TOKENS, CONFIG, JSON, SPECIAL_TOKENS, TOKENIZER_CONFIG, Files
from tokengraft.vocab.tokenizer_json import Document, read_json

GENERIC_CLASS = "PreTrainedTokenizerFast"
# These would lead a runtime to the base's own files, or to code that the result does not hold.
_POINTERS = ("auto_map", "fast_tokenizer_files", "merges_file", "tokenizer_file", "vocab_file")


def _without(config: Document, gone: Collection[str]) -> Document:
    edited = dict(config)
    if decoder := config.get("added_tokens_decoder"):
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


def carried(files: Files, gone: Collection[str], rows: int, settings: Document) -> dict[str, bytes]:
    """Every file but the vocabulary's own. One that needs no edit keeps its bytes."""
    config = read_json(files, TOKENIZER_CONFIG)
    if "auto_map" in config:
        settings = settings | {"tokenizer_class": GENERIC_CLASS}
    edits = {
        TOKENIZER_CONFIG: _without({k: v for k, v in config.items() if k not in _POINTERS}, gone) | settings,
        SPECIAL_TOKENS: _without(read_json(files, SPECIAL_TOKENS), gone),
        ADDED_TOKENS: {k: v for k, v in read_json(files, ADDED_TOKENS).items() if k not in gone},
        CONFIG: _sized(read_json(files, CONFIG), rows),
    }
    kept = {name: data for name, data in files.items() if name != JSON and not is_vocabulary_name(name)}
    return kept | {
        name: json.dumps(edited, ensure_ascii=False, indent=2).encode() + b"\n"
        for name, edited in edits.items()
        if edited != read_json(files, name)
    }
