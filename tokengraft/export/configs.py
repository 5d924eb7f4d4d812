"""The base's configs and templates, carried over and kept consistent with the new vocabulary."""

import json
from collections.abc import Collection, Mapping, Sequence

from tokengraft.vocab.configs import TOKEN_LISTS, content
from tokengraft.vocab.formats import is_vocabulary_name
from tokengraft.vocab.names import ADDED_TOKENS, CONFIG, JSON, LEFT_OUT, SPECIAL_TOKENS, TOKENIZER_CONFIG, Files
from tokengraft.vocab.tokenizer_json import Document, read_json

GENERIC_CLASS = "PreTrainedTokenizerFast"
# These would lead a runtime to the base's own files, or to code that the result does not hold.
_POINTERS = ("auto_map", "fast_tokenizer_files", "merges_file", "tokenizer_file", "vocab_file")

# Any auto_map makes AutoTokenizer obey `tokenizer_class`. Its entry is only looked at under trust_remote_code, and then
# the error shows this name. A null would crash for the model types that obey anyway.
OWN_FILE_MAP = {"AutoTokenizer": [None, f"load_this_without_trust_remote_code.{GENERIC_CLASS}"]}


def family(files: Files) -> str:
    """The tokenizer's class, or else the model type that transformers chooses it by."""
    model = read_json(files, CONFIG)
    named = read_json(files, TOKENIZER_CONFIG).get("tokenizer_class") or model.get("tokenizer_class")
    return str(named or model.get("model_type") or "")


def _without(config: Document, gone: Collection[str]) -> Document:
    # transformers fails on a null there.
    edited = {key: value for key, value in config.items() if (key, value) != ("added_tokens_decoder", None)}
    if decoder := config.get("added_tokens_decoder"):
        edited["added_tokens_decoder"] = {i: token for i, token in decoder.items() if content(token) not in gone}
    for key in TOKEN_LISTS:
        if isinstance(config.get(key), list):
            edited[key] = [token for token in config[key] if content(token) not in gone]
    return edited


def declaring(files: Files, entries: Sequence[Document]) -> dict[str, bytes]:
    """The configs that list added tokens, with these entries of tokenizer.json among them."""
    edits = {name: read_json(files, name) for name in (TOKENIZER_CONFIG, SPECIAL_TOKENS, ADDED_TOKENS)}
    config, special = edits[TOKENIZER_CONFIG], [entry["content"] for entry in entries if entry["special"]]
    if "added_tokens_decoder" in config:
        config["added_tokens_decoder"] |= {str(e["id"]): {k: v for k, v in e.items() if k != "id"} for e in entries}
    if ADDED_TOKENS in files:
        edits[ADDED_TOKENS] |= {entry["content"]: entry["id"] for entry in entries}
    lists = [part[key] for part in edits.values() for key in TOKEN_LISTS if isinstance(part.get(key), list)]
    for listed in lists:
        listed += special
    if special and not lists:
        config[TOKEN_LISTS[0]] = special
    return _changed(files, edits)


def _changed(files: Files, edits: Mapping[str, Document]) -> dict[str, bytes]:
    """A file that needs no edit keeps its bytes."""
    changed = {name: edited for name, edited in edits.items() if edited != read_json(files, name)}
    return {name: json.dumps(edited, ensure_ascii=False, indent=2).encode() + b"\n" for name, edited in changed.items()}


def _sized(config: Document, rows: int) -> Document:
    """A padded matrix may have the rows already. Multimodal models keep the size in `text_config`."""
    edited = dict(config)
    if isinstance(config.get("vocab_size"), int) and config["vocab_size"] > 0:
        edited["vocab_size"] = max(config["vocab_size"], rows)
    if isinstance(config.get("text_config"), dict):
        edited["text_config"] = _sized(config["text_config"], rows)
    return edited


def carried(files: Files, gone: Collection[str], rows: int, settings: Document) -> dict[str, bytes]:
    """Every file but the vocabulary's own."""
    config = read_json(files, TOKENIZER_CONFIG)
    if "auto_map" in config:
        kept_map = {"auto_map": OWN_FILE_MAP} if config["auto_map"] == OWN_FILE_MAP else {}
        settings = settings | kept_map | {"tokenizer_class": GENERIC_CLASS}
    edits = {
        TOKENIZER_CONFIG: _without({k: v for k, v in config.items() if k not in _POINTERS}, gone) | settings,
        SPECIAL_TOKENS: _without(read_json(files, SPECIAL_TOKENS), gone),
        ADDED_TOKENS: {k: v for k, v in read_json(files, ADDED_TOKENS).items() if k not in gone},
    }
    # The makers' own code reads params.json.
    edits |= {n: _sized(read_json(files, n), rows) for n in files if n == CONFIG or n.split("/")[-1] == "params.json"}
    kept = {name: data for name, data in files.items() if name not in (JSON, LEFT_OUT) and not is_vocabulary_name(name)}
    return kept | _changed(files, edits)
