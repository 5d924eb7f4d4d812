"""A base that has no `tokenizer.json`: the one to write for it, and the settings that go with it."""

import json

from tokengraft.errors import TokengraftError
from tokengraft.export.configs import GENERIC_CLASS, carried
from tokengraft.vocab.configs import added_token, post_processor, settings_of
from tokengraft.vocab.load import load
from tokengraft.vocab.names import CONFIG, JSON, TOKENIZER_CONFIG, Files
from tokengraft.vocab.tokenizer_json import Document, read_json, token_ids

# Tokenizer classes and model types whose ids are SentencePiece's own. Others shift them, or add some in code.
_PLAIN = ("baichuan", "gemma", "internlm", "llama", "mistral", "mixtral", "phi3", "pretrained", "tokenizersbackend")


def _family(files: Files) -> str:
    model = read_json(files, CONFIG)
    named = read_json(files, TOKENIZER_CONFIG).get("tokenizer_class") or model.get("tokenizer_class")
    return named or model.get("model_type") or ""


def check_bare(files: Files) -> None:
    if load(files).model_file and (family := _family(files)) and not family.lower().startswith(_PLAIN):
        raise TokengraftError(
            f"The base has no tokenizer.json, and a {family} tokenizer may number its ids otherwise than its .model "
            "does. Add one to a copy of the folder: AutoTokenizer.from_pretrained(DIR).save_pretrained(DIR)."
        )


def bare_settings(files: Files) -> Document:
    """What tokenizer_config.json must gain. A class that the base names stays, since chat prompts depend on it."""
    config, (name, format) = settings_of(files), load(files).source
    if _family(files) and "auto_map" not in config:
        return {}
    settings = {"clean_up_tokenization_spaces": False} | format.settings(files, name)
    return {key: value for key, value in settings.items() if key not in config} | {"tokenizer_class": GENERIC_CLASS}


def bare_document(files: Files) -> Document:
    """The vocabulary's own tokenizer.json, with the tokens and the template that the configs add."""
    tokens = load(files)
    document, (name, format) = tokens.document, tokens.source
    added = {token["id"]: token for token in document["added_tokens"]}
    for _, i, text, flags in tokens.declared:
        if tokens.pieces[i] != text:
            raise TokengraftError(
                f"The base's configs give id {i} to {text!r}, but its {name} has {tokens.pieces[i]!r} there. "
                "Give a folder whose files belong together, or one that has a tokenizer.json."
            )
        added[i] = added_token(i, text, special=True) | flags
    document = document | {"added_tokens": [added[i] for i in sorted(added)]}
    stated = {key: value for key, value in read_json(files, TOKENIZER_CONFIG).items() if value is not None}
    return document | {"post_processor": post_processor(format.settings(files, name) | stated, token_ids(document))}


def with_tokenizer_json(files: Files) -> dict[str, bytes]:
    """Any tokenizer's files, with the tokenizer.json that adapting it would start from."""
    if JSON in files:
        return dict(files)
    check_bare(files)
    files = {**files, **carried(files, (), 0, bare_settings(files))}
    return files | {JSON: json.dumps(bare_document(files), ensure_ascii=False).encode()}
