"""Spelling a tokenizer's files so that transformers 4.44 and later all read them alike."""

import json

from tokengraft.export.classes import GENERIC_CLASS, GENERIC_SETTINGS
from tokengraft.vocab.tokenizer_json import Document


def dumps_tokenizer(document: Document) -> bytes:
    """tokenizer.json with each merge as one string, since tokenizers before 0.20 cannot read pairs."""
    merges = document["model"].get("merges")
    if merges and not isinstance(merges[0], str):
        joined = list(map(" ".join, merges))
        # The library splits such a string at its space, and skips one that looks like the header of merges.txt.
        if all(merge.count(" ") == 1 and not merge.startswith("#version") for merge in joined):
            document = document | {"model": document["model"] | {"merges": joined}}
    return json.dumps(document, ensure_ascii=False, check_circular=False).encode()


def portable_config(config: Document) -> Document:
    """tokenizer_config.json without the two spellings of transformers 5 on which transformers 4 fails."""
    config = dict(config)
    if config.get("tokenizer_class") == "TokenizersBackend":
        config = GENERIC_SETTINGS | config | {"tokenizer_class": GENERIC_CLASS}
    if isinstance(config.get("extra_special_tokens"), list) and (listed := config.pop("extra_special_tokens")):
        config["additional_special_tokens"] = listed
    return config
