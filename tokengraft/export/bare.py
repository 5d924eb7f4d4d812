"""A SentencePiece base that has no `tokenizer.json`: the one to write for it, and the settings that go with it."""

from collections.abc import Mapping

from tokengraft.errors import TokengraftError
from tokengraft.export.configs import GENERIC_CLASS, TOKENIZER_CONFIG, configured_ids, content
from tokengraft.export.convert import added_token, tokenizer_json
from tokengraft.vocab.sentencepiece import SentencePieceVocabulary
from tokengraft.vocab.tokenizer_json import Document, read_json

# Tokenizer classes and model types whose ids are SentencePiece's own. Others shift them, or add some in code.
_PLAIN = ("baichuan", "gemma", "internlm", "llama", "mistral", "mixtral", "phi3", "pretrained", "tokenizersbackend")


def _family(files: Mapping[str, bytes]) -> str:
    model = read_json(files, "config.json")
    named = read_json(files, TOKENIZER_CONFIG).get("tokenizer_class") or model.get("tokenizer_class")
    return named or model.get("model_type") or ""


def check_bare(files: Mapping[str, bytes]) -> None:
    if (family := _family(files)) and not family.lower().startswith(_PLAIN):
        raise TokengraftError(
            f"The base has no tokenizer.json, and a {family} tokenizer may number its ids otherwise than its .model "
            "does. Add one to a copy of the folder: AutoTokenizer.from_pretrained(DIR).save_pretrained(DIR)."
        )


def bare_settings(files: Mapping[str, bytes], base: SentencePieceVocabulary) -> Document:
    """What tokenizer_config.json must gain. A class that the base names stays, since chat prompts depend on it."""
    config = read_json(files, TOKENIZER_CONFIG) | read_json(files, "special_tokens_map.json")
    if _family(files) and "auto_map" not in config:
        return {}
    processor = base.processor
    ids = {"unk": processor.unk_id(), "bos": processor.bos_id(), "eos": processor.eos_id(), "pad": processor.pad_id()}
    tokens = {f"{role}_token": base.pieces[i] for role, i in ids.items() if i >= 0}
    settings = {"clean_up_tokenization_spaces": False} | tokens
    return {key: value for key, value in settings.items() if key not in config} | {"tokenizer_class": GENERIC_CLASS}


def _post_processor(config: Document, ids: Mapping[str, int]) -> Document | None:
    ends = {
        role: [content(config[f"{role}_token"])] if config.get(f"add_{role}_token") else [] for role in ("bos", "eos")
    }

    def template(sequence: str, type_id: int) -> list[Document]:
        bos, eos = ([{"SpecialToken": {"id": token, "type_id": type_id}} for token in ends[end]] for end in ends)
        return [*bos, {"Sequence": {"id": sequence, "type_id": type_id}}, *eos]

    used = {token: {"id": token, "ids": [ids[token]], "tokens": [token]} for token in ends["bos"] + ends["eos"]}
    pair = template("A", 0) + template("B", 1)
    return (
        {"type": "TemplateProcessing", "single": template("A", 0), "pair": pair, "special_tokens": used}
        if used
        else None
    )


def bare_document(files: Mapping[str, bytes], vocabulary: SentencePieceVocabulary) -> Document:
    """`files` are the result's configs, and `vocabulary` the adapted one."""
    document = tokenizer_json(vocabulary.proto)
    config = read_json(files, TOKENIZER_CONFIG)
    added = {token["id"]: token for token in document["added_tokens"]}
    for token, i in configured_ids(files).items():
        if i < len(vocabulary.pieces) and vocabulary.pieces[i] != token:
            raise TokengraftError(
                f"The base's configs give id {i} to {token!r}, but its .model has {vocabulary.pieces[i]!r} there. "
                "Give a folder whose files belong together, or one that has a tokenizer.json."
            )
        flags = config.get("added_tokens_decoder", {}).get(str(i), {})
        added[i] = {key: flags.get(key, value) for key, value in added_token(i, token, special=True).items()}
    document["added_tokens"] = [added[i] for i in sorted(added)]
    ids = vocabulary.ids | {token["content"]: i for i, token in added.items()}
    processor = vocabulary.processor
    own = {"bos_token": processor.bos_id(), "eos_token": processor.eos_id()}
    defaults = {key: vocabulary.pieces[i] for key, i in own.items() if i >= 0}
    config = defaults | {key: value for key, value in config.items() if value is not None}
    return document | {"post_processor": _post_processor(config, ids)}
