"""A base that has no `tokenizer.json`: the one to write for it, and the settings that go with it."""

import re

from tokengraft.errors import TokengraftError
from tokengraft.vocab.configs import added_token, post_processor, settings_of
from tokengraft.vocab.export.classes import GENERIC_SETTINGS, MODULE_SOURCE, family, has_own_code, own_module
from tokengraft.vocab.export.configs import carried
from tokengraft.vocab.formats.sentencepiece import tokenizer_json, with_metaspace
from tokengraft.vocab.kinds.sentencepiece import SentencePieceVocabulary
from tokengraft.vocab.load import load
from tokengraft.vocab.names import CONFIG, JSON, TOKENIZER_CONFIG, VOCAB, Files
from tokengraft.vocab.tokenizer_json import Document, dumps_tokenizer, read_json, token_ids

# Tokenizer classes and model types whose ids are SentencePiece's own. Others shift them, or add some in code.
_PLAIN = ("baichuan", "gemma", "internlm", "llama", "mistral", "mixtral", "phi3", "pretrained", "tokenizersbackend")
# Those of the others for which transformers can write a tokenizer.json. M2M100's and Marian's are not among them.
_CONVERTIBLE = re.compile(
    "albert|barthez|bigbird|camembert|codellama|debertav2|mbart|mt5|nllb|pegasus|reformer|rembert|seamless|t5|umt5"
    "|xglm|xlmroberta|xlnet|xmod"
)
_BERTS = re.compile("(?i)((|distil|mobile|conv|squeeze)bert|electra|ernie|layoutlm|lxmert)(tokenizer(fast)?)?")
# For these model types AutoTokenizer takes its generic class, whichever the config names.
_GENERIC_TYPES = ("internlm2", "internlm3", "mistral", "mixtral", "phi3")


def check_bare(files: Files) -> None:
    if load(files).source[0] == VOCAB and (name := family(files)) and not _BERTS.fullmatch(name):
        raise TokengraftError(
            f"The base has no tokenizer.json, and a {name} tokenizer may cut text otherwise than BERT's does. "
            "Add one to a copy of the folder: AutoTokenizer.from_pretrained(DIR).save_pretrained(DIR). A class that "
            "writes none, such as Japanese BERT's, cannot be adapted."
        )
    if not load(files).model_file or not (name := family(files)) or name.lower().startswith(_PLAIN):
        return
    remedy = "No way is known to write one, so only the .model can be adapted, alone in an empty folder"
    if _CONVERTIBLE.match(name.lower().replace("-", "").replace("_", "")):
        remedy = "Add one to a copy of the folder: AutoTokenizer.from_pretrained(DIR).save_pretrained(DIR)"
    raise TokengraftError(
        f"The base has no tokenizer.json, and a {name} tokenizer may number its ids otherwise than its .model does. "
        f"{remedy}."
    )


def bare_settings(files: Files) -> Document:
    """What tokenizer_config.json must gain. A class for a .model stays, since chat prompts depend on it."""
    tokens, config = load(files), settings_of(files)
    name, format = tokens.source
    own = format.settings(files, name)
    if tokens.model_file and family(files) and not has_own_code(files):
        # The versions disagree on such a base's spaces. With this stated, transformers 4 still converts the .model.
        if llama_scheme(files) and config.get("legacy") is not False and config.get("add_prefix_space") is None:
            return {"add_prefix_space": True}
        if llama_scheme(files) or family(files).lower().startswith("gemma"):
            return {}
        # The generic class takes these from a .model, but not once there is a tokenizer.json.
        return {key: own[key] for key in ("unk_token", "bos_token", "eos_token") if key in own and key not in config}
    if "tokenizer_class" not in own:
        own = {"clean_up_tokenization_spaces": False, **own, **GENERIC_SETTINGS}
        config.pop("tokenizer_class", None)
    elif family(files):
        del own["tokenizer_class"]
    return {key: value for key, value in own.items() if key not in config}


def llama_scheme(files: Files) -> str | None:
    """Where LlamaTokenizer puts the dummy prefix, if AutoTokenizer takes that class. It has `legacy` off by default."""
    config = read_json(files, TOKENIZER_CONFIG)
    if not family(files).startswith("LlamaTokenizer") or read_json(files, CONFIG).get("model_type") in _GENERIC_TYPES:
        return None
    return "never" if config.get("add_prefix_space") is False else "always" if config.get("legacy") else "first"


def _as_transformers_reads(files: Files, model: SentencePieceVocabulary) -> Document | None:
    """The tokenizer.json, where the configs make transformers place the dummy prefix otherwise than SentencePiece.

    With `legacy` off, text after a special token gets no prefix.
    """
    config, proto = read_json(files, TOKENIZER_CONFIG), type(model.proto)()
    proto.CopyFrom(model.proto)
    proto.normalizer_spec.add_dummy_prefix = False
    if scheme := llama_scheme(files):
        proto.normalizer_spec.precompiled_charsmap, proto.normalizer_spec.remove_extra_whitespaces = b"", False
        return with_metaspace(tokenizer_json(proto), scheme)
    if model.habits.dummy_prefix and not config.get("legacy", True):
        return with_metaspace(tokenizer_json(proto, isolate=True), "first")
    return None


def bare_document(files: Files) -> Document:
    """The vocabulary's own tokenizer.json, with the tokens and the template that the configs add."""
    tokens = load(files)
    if not tokens.model:
        return tokens.document
    document = _as_transformers_reads(files, tokens.model) or tokens.document
    name, format = tokens.source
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
        module = own_module(files)
        return {module: MODULE_SOURCE, **files} if module else dict(files)
    check_bare(files)
    files = {**files, **carried(files, (), 0, bare_settings(files))}
    return files | {JSON: dumps_tokenizer(bare_document(files))}
