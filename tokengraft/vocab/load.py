"""From a tokenizer's files to its vocabulary."""

import json
from collections.abc import Mapping

from tokengraft.errors import TokengraftError
from tokengraft.vocab.bytelevel import ByteLevelVocabulary
from tokengraft.vocab.sentencepiece import SentencePieceVocabulary
from tokengraft.vocab.source import JSON, model_name
from tokengraft.vocab.tokenizer_json import Document, backend, is_byte_level, model_type, read_json
from tokengraft.vocab.vocabulary import Vocabulary

# These list every added token, so being named there does not show that a placeholder is in use.
_LISTS = ("added_tokens_decoder", "additional_special_tokens", "extra_special_tokens")


def load_vocabulary(files: Mapping[str, bytes]) -> Vocabulary:
    """The vocabulary in files from `fetch_tokenizer`. A kind that cannot be adapted is refused."""
    name, document = model_name(list(files)), read_json(files, JSON)
    config = read_json(files, "tokenizer_config.json")
    vocabulary: Vocabulary
    if JSON in files and (is_byte_level(document) or not name):
        vocabulary = _byte_level(document, files[JSON])
    else:
        vocabulary = SentencePieceVocabulary.loads(files[name or ""])
        vocabulary.added = frozenset(
            [token["content"] for token in document.get("added_tokens", [])]
            + [token["content"] for token in config.get("added_tokens_decoder", {}).values()]
            + list(read_json(files, "added_tokens.json"))
        )
    named = [config, read_json(files, "special_tokens_map.json"), document.get("post_processor") or {}]
    vocabulary.configs = json.dumps([{k: v for k, v in part.items() if k not in _LISTS} for part in named]) + "".join(
        content.decode(errors="replace") for file, content in files.items() if "chat_template" in file
    )
    return vocabulary


def _byte_level(document: Document, content: bytes) -> ByteLevelVocabulary:
    kind, tokenizer = model_type(document), backend(content)
    if kind in ("WordPiece", "WordLevel"):
        raise TokengraftError(
            f"This is a {kind} tokenizer, which tokengraft cannot adapt. Give a SentencePiece or byte-level BPE base, "
            "or train a new tokenizer with `tokenizer build`."
        )
    model = document["model"]
    marked = model.get("continuing_subword_prefix") or model.get("end_of_word_suffix")
    if kind != "BPE" or not is_byte_level(document) or marked:
        raise TokengraftError(
            f"This tokenizer.json is {kind} but not plain byte-level BPE, and has no SentencePiece .model beside it. "
            "Give a folder that has the .model file; `tokenizer verify --restore` puts a lost one back."
        )
    vocabulary = ByteLevelVocabulary(document)
    vocabulary.tokenizer = tokenizer
    return vocabulary
