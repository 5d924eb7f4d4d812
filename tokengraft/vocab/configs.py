"""What a model's configs say of its tokens: which they add, which they name, and which they give by number."""

import re
from collections.abc import Iterator, Mapping
from pathlib import PurePosixPath
from typing import Any, NamedTuple

from tokengraft.errors import TokengraftError
from tokengraft.vocab.names import ADDED_TOKENS, SPECIAL_TOKENS, TEMPLATE, TEMPLATES, TOKENIZER_CONFIG, Files
from tokengraft.vocab.tokenizer_json import Document, read_json

TOKEN_LISTS = ("additional_special_tokens", "extra_special_tokens")
_FLAGS = ("single_word", "lstrip", "rstrip", "normalized", "special")
_ID_KEY = re.compile(r"(^|_)(ids?|token|token_index|token_idx|suppress_tokens|sequence_bias)$")


class Declared(NamedTuple):
    """A token that a config adds, or claims an id for."""

    file: str
    id: int
    content: str
    flags: dict[str, bool]


class Added(NamedTuple):
    """A token that a run adds."""

    id: int
    text: str
    special: bool


def declared_tokens(files: Files) -> list[Declared]:
    """Where the two configs give one token, the later entry is the one that transformers follows."""
    try:
        decoder = read_json(files, TOKENIZER_CONFIG).get("added_tokens_decoder") or {}
        return [Declared(ADDED_TOKENS, int(i), text, {}) for text, i in read_json(files, ADDED_TOKENS).items()] + [
            Declared(TOKENIZER_CONFIG, int(i), token["content"], {key: token[key] for key in _FLAGS if key in token})
            for i, token in decoder.items()
        ]
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise TokengraftError(
            f"The added tokens in {TOKENIZER_CONFIG} or {ADDED_TOKENS} are damaged. Fetch them again."
        ) from error


def content(token: str | Document) -> str:
    return token if isinstance(token, str) else token["content"]


def settings_of(files: Files) -> Document:
    return read_json(files, TOKENIZER_CONFIG) | read_json(files, SPECIAL_TOKENS)


def named_tokens(files: Files) -> list[str]:
    """The special tokens that the configs name. transformers appends any that the vocabulary lacks."""
    config = settings_of(files)
    tokens = [token for key, token in config.items() if key.endswith("_token") and isinstance(token, str | dict)]
    for listed in (config.get(key) or [] for key in TOKEN_LISTS):
        tokens += listed.values() if isinstance(listed, dict) else listed
    return list(map(content, tokens))


def numbered_ids(value: Any, is_id: bool = False) -> Iterator[int]:
    """The ids in a config at any depth, such as `eos_token_id`, `bad_words_ids` and Whisper's `lang_to_id`."""
    if isinstance(value, dict):
        for key, part in value.items():
            if key == "forced_decoder_ids" and isinstance(part, list):  # each is a position and an id
                part = [pair[1:] for pair in part if isinstance(pair, list)]
            yield from numbered_ids(part, is_id or bool(_ID_KEY.search(key) and "layer" not in key))
    elif isinstance(value, list):
        for part in value:
            yield from numbered_ids(part, is_id)
    elif is_id and type(value) is int:
        yield value


def numbers(config: Document) -> Iterator[tuple[Document, str]]:
    """Each whole number in a config and its sub-configs, as the place that holds it."""
    for key, value in config.items():
        if isinstance(value, dict):
            yield from numbers(value)
        elif type(value) is int:
            yield config, key


def text_config(config: Document) -> Document:
    """The part of a multimodal model's config that gives the text vocabulary's size, or else the config itself."""
    for key in ("text_config", "thinker_config", "vlm_config", "llm_config", "language_config"):
        if isinstance(config.get(key), dict) and type((part := text_config(config[key])).get("vocab_size")) is int:
            return part
    return config


def vocab_size(config: Document) -> int | None:
    """As config.json states it."""
    size = text_config(config).get("vocab_size")
    return size if type(size) is int else None


def extra_rows(config: Document) -> int:
    """How many more rows than `vocab_size` the model's class gives its input matrix."""
    text = text_config(config)
    extra = text.get("additional_vocab_size")
    if type(extra) is int:
        return extra
    kind = str(text.get("model_type") or config.get("model_type"))
    if kind == "cpmant":
        return text.get("prompt_types", 32) * text.get("prompt_length", 32)
    return {"mllama": 8, "mllama_text_model": 8, "moshi": 1}.get(kind, 0)


def is_spare(piece: str) -> bool:
    """Whether a piece is a marker such as `[UNUSED_TOKEN_7]`, which no text needs and a config may rename."""
    return re.fullmatch(r"<[\w|/]{3,}>|\[[\w/]{3,}\]|madeupword\d+", piece, re.ASCII) is not None


def added_token(i: int, text: str, *, special: bool) -> Document:
    """An entry of tokenizer.json's `added_tokens`."""
    flags = {"single_word": False, "lstrip": False, "rstrip": False, "normalized": not special}
    return {"id": i, "content": text, **flags, "special": special}


def post_processor(config: Document, ids: Mapping[str, int]) -> Document | None:
    """The template that `add_bos_token` and `add_eos_token` ask for."""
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


# A model whose text ends with one of these was tuned to chat. Its untuned base ends text with another token.
_TURN_ENDS = ("<|im_end|>", "<|eot_id|>", "<end_of_turn>", "<|end|>", "<|END_OF_TURN_TOKEN|>")


def template_file(name: str) -> str:
    return TEMPLATE if name == "default" else f"{TEMPLATES}/{name}.jinja"


def _text(content: bytes) -> str:
    return content.decode("utf-8-sig", "replace").replace("\r\n", "\n")


def chat_templates(files: Mapping[str, bytes]) -> dict[str, str]:
    """The templates by name. Files of their own win over the configs, as in transformers."""
    templates = {
        "default" if name == TEMPLATE else PurePosixPath(name).stem: _text(content)
        for name, content in files.items()
        if name == TEMPLATE or name.startswith(f"{TEMPLATES}/")
    }
    try:
        for name in (TOKENIZER_CONFIG, "chat_template.json"):
            if not templates and (inline := read_json(files, name).get("chat_template")):
                listed = [{"name": "default", "template": inline}] if isinstance(inline, str) else inline
                templates = {one["name"]: one["template"] for one in listed} if isinstance(listed, list) else listed
        # A name becomes a file's when a template is restored.
        return {re.sub(r"[^\w-]", "_", name): text for name, text in templates.items() if text.strip()}
    except (LookupError, TypeError, AttributeError) as error:
        raise TokengraftError("The chat_template setting is damaged. Give it a string, or remove it.") from error


def turn_end(files: Mapping[str, bytes]) -> str | None:
    """The end-of-text token, if it shows that this is a chat model."""
    eos = read_json(files, TOKENIZER_CONFIG).get("eos_token")
    text = eos.get("content") if isinstance(eos, dict) else eos
    return text if text in _TURN_ENDS else None
