"""The class that AutoTokenizer loads a result with.

A class brings its padding side, its special tokens and its reading of load arguments, so a result keeps the base's. But
on transformers 5 most classes build their own steps, and take only the vocabulary from tokenizer.json. A result whose
steps are new needs the generic class to stand in.
"""

import re
from collections.abc import Collection

from tokengraft.errors import TokengraftError
from tokengraft.vocab.configs import TOKEN_LISTS, settings_of
from tokengraft.vocab.load import load
from tokengraft.vocab.names import CONFIG, TOKENIZER_CONFIG, Files
from tokengraft.vocab.tokenizer_json import Document, read_json

GENERIC_CLASS = "PreTrainedTokenizerFast"
GENERIC_NAMES = (GENERIC_CLASS, "TokenizersBackend")
# On transformers 4 it would also return token_type_ids, which `generate` rejects.
GENERIC_SETTINGS: Document = {"tokenizer_class": GENERIC_CLASS, "model_input_names": ["input_ids", "attention_mask"]}

# For these model types AutoTokenizer takes this class whichever the config names, unless the config has an auto_map.
FORCED_CLASSES = {
    "qwen2": "Qwen2Tokenizer",
    **dict.fromkeys(("qwen3_5", "qwen3_5_moe", "qwen3_5_moe_text", "qwen4_exp"), "Qwen3_5Tokenizer"),
    "siglip2": "Siglip2Tokenizer",
    "hyperclovax_vision_v2": "GPT2Tokenizer",
}
MODULE = "tokenization_generic"
FORMER_MODULE = "load_this_without_trust_remote_code"  # earlier results name it, and have no such file
# The first entry is for `use_fast=False`, under which transformers 4 fails on a null.
OWN_FILE_MAP = {"AutoTokenizer": [f"{MODULE}.{GENERIC_CLASS}"] * 2}
# The subclass has its parent's name, so that what it saves also loads without trust_remote_code.
MODULE_SOURCE = b'''"""The generic tokenizer class, unchanged, for the auto_map entry in tokenizer_config.json.

Without that entry, AutoTokenizer replaces the steps in tokenizer.json for model types such as qwen2.
"""

import transformers


class PreTrainedTokenizerFast(transformers.PreTrainedTokenizerFast):
    pass
'''

# Where no config names a class, by a pattern for the model type.
CLASS_OF_TYPE = {
    "gpt2|gpt_neo|gptj|opt|phi|codegen|starcoder2|dbrx": "GPT2Tokenizer",
    "gpt_neox|mpt|olmoe?|rwkv|mamba2?|falcon_mamba": "GPTNeoXTokenizer",
    r"qwen(3_5|4)\w*": "Qwen3_5Tokenizer",
    r"qwen[23]\w*": "Qwen2Tokenizer",
    "cohere2?": "CohereTokenizer",
    r"llama\w*|mi(ni)?stral3?|[mp]ixtral|falcon|bloom|gpt_bigcode|modernbert|": "PreTrainedTokenizer",
}
# These take the steps of a byte-level tokenizer.json as they are.
_GENERIC = ("PreTrainedTokenizer", "TokenizersBackend")
_FOLLOWING = (*_GENERIC, "BloomTokenizer", "LlamaTokenizer")
_END = "<|endoftext|>"
_GPT2 = {"bos_token": _END, "eos_token": _END, "unk_token": _END}
_QWEN = {"eos_token": _END, "unk_token": _END, "pad_token": _END}
# The classes that the generic one can stand in for, with what each supplies where the configs are silent.
# RoBERTa's is not among them: its users need `add_prefix_space=True`, which the generic class ignores.
STAND_INS: dict[str, Document] = {
    "GPT2Tokenizer": _GPT2,
    "CodeGenTokenizer": _GPT2,
    "GPTNeoXTokenizer": _GPT2 | {"pad_token": "<|padding|>"},
    "Qwen2Tokenizer": _QWEN,
    "Qwen3_5Tokenizer": _QWEN,
    "CohereTokenizer": {
        **{"unk_token": "<UNK>", "bos_token": "<BOS_TOKEN>", "eos_token": "<|END_OF_TURN_TOKEN|>"},
        **{"pad_token": "<PAD>", "cls_token": "<CLS>", "sep_token": "<SEP>", "mask_token": "<MASK_TOKEN>"},
        "padding_side": "left",
    },
}


def _named_class(files: Files) -> str:
    named = read_json(files, TOKENIZER_CONFIG).get("tokenizer_class") or read_json(files, CONFIG).get("tokenizer_class")
    return str(named or "")


def _model_type(files: Files) -> str:
    return str(read_json(files, CONFIG).get("model_type") or "")


def family(files: Files) -> str:
    """The tokenizer's class, or else the model type that transformers chooses it by."""
    return _named_class(files) or _model_type(files)


def _mapped(files: Files) -> list[str]:
    """The tokenizer classes in the auto_map, each as `module.Class`."""
    entry = read_json(files, TOKENIZER_CONFIG).get("auto_map")
    if isinstance(entry, dict):
        entry = entry.get("AutoTokenizer")
    return [str(reference) for reference in entry if reference] if isinstance(entry, list) else []


def own_module(files: Files) -> str | None:
    """The file that the auto_map names, if the entry is tokengraft's."""
    modules = (reference.partition(".")[0] for reference in _mapped(files))
    return next((f"{module}.py" for module in modules if module in (MODULE, FORMER_MODULE)), None)


def has_own_code(files: Files) -> bool:
    """Whether the tokenizer's class exists only in the base's own code, which a result does not use."""
    named, mapped = _named_class(files).removesuffix("Fast"), _mapped(files)
    if not mapped or own_module(files) or named in (*STAND_INS, *_FOLLOWING):
        return False
    return not named or any(reference.removesuffix("Fast").endswith(f".{named}") for reference in mapped)


def refuse_own_code(files: Files) -> None:
    """Under trust_remote_code, such code takes the place even of a standard class that the config names."""
    is_loadable = any("--" in one or f"{one.partition('.')[0]}.py" in files for one in _mapped(files))
    if has_own_code(files) or (is_loadable and not own_module(files)):
        raise TokengraftError(
            "The base's tokenizer is code of its own, which tokengraft never runs, so it cannot tell what ids a result "
            f"would give. If the code only applies the vocabulary, edit {TOKENIZER_CONFIG} in a copy of the base: "
            f"remove auto_map, name a standard tokenizer_class such as {GENERIC_CLASS}, and state what the code "
            "supplies, such as padding_side and add_bos_token."
        )


def loaded_class(files: Files) -> str:
    """The class that transformers 5 takes for a byte-level tokenizer. Where that is not known, the model type."""
    kind = _model_type(files)
    if has_own_code(files):
        return "PreTrainedTokenizer"
    if kind in FORCED_CLASSES and not _mapped(files):
        return FORCED_CLASSES[kind]
    if named := _named_class(files):
        return named.removesuffix("Fast")
    return next((name for pattern, name in CLASS_OF_TYPE.items() if re.fullmatch(pattern, kind)), kind)


def can_follow_file(files: Files) -> bool:
    """Whether a byte-level result can have steps of its own, and otherwise load as the base does."""
    name = loaded_class(files)
    return name in _FOLLOWING or (name in STAND_INS and not settings_of(files).get("add_prefix_space"))


def following_settings(files: Files) -> Document:
    """What tokenizer_config.json must gain for that."""
    name, stated, known = loaded_class(files), settings_of(files), load(files).rows
    settings: Document = {}
    if name in STAND_INS or not family(files):
        supplied = STAND_INS.get(name, {}).items()
        settings = {key: value for key, value in supplied if value in known or not key.endswith("_token")}
        settings = {key: value for key, value in (settings | GENERIC_SETTINGS).items() if key not in stated}
        settings["tokenizer_class"] = GENERIC_CLASS
    # A result with no config.json may be put into the folder of any model.
    if _model_type(files) in FORCED_CLASSES or (CONFIG not in files and name in (*_GENERIC, *STAND_INS)):
        settings["auto_map"] = OWN_FILE_MAP
    return settings


def unconverted_settings(files: Files, settings: Document) -> Document:
    """The settings for a result whose .model cannot give the ids of its tokenizer.json.

    Where add_prefix_space is stated, the Llama and T5 classes of transformers 4 convert the .model instead.
    """
    stated = (settings_of(files) | settings).get("add_prefix_space")
    if stated is None or not re.match("(?i)llama|mistral|u?m?t5", family(files)):
        return settings
    if not stated:
        raise TokengraftError(
            f"The base's {TOKENIZER_CONFIG} sets add_prefix_space to false, so transformers 4 would go by the .model, "
            "and give these added tokens wrong ids. Give plain words with --add-pieces, and leave out the others."
        )
    return settings | {"add_prefix_space": None}  # true is also their default


def filled_settings(files: Files, fillers: Collection[str]) -> Document:
    """For a .model that has gained T5's sentinels, which the class would otherwise append to it once more."""
    if not (sentinels := [token for token in fillers if token.startswith("<extra_id_")]):
        return {}
    is_listed = any(settings_of(files).get(key) for key in TOKEN_LISTS)
    return {"extra_ids": 0} | ({} if is_listed else {TOKEN_LISTS[0]: sentinels[::-1]})


def is_misread_once_grown(files: Files, name: str) -> bool:
    """The slow mBART classes of transformers 4 number their language codes from the end of this file."""
    return name == "sentencepiece.bpe.model" and re.match("(?i)(m|pl)bart", family(files)) is not None


def inherited_settings(files: Files) -> Document:
    """What takes the place of the base's auto_map."""
    settings: Document = {}
    if has_own_code(files):
        settings = {key: value for key, value in GENERIC_SETTINGS.items() if key not in settings_of(files)}
        settings["tokenizer_class"] = GENERIC_CLASS
    if own_module(files) or (settings and _model_type(files) in FORCED_CLASSES):
        settings["auto_map"] = OWN_FILE_MAP
    return settings


def class_notes(base: Files, result: Files) -> list[str]:
    notes, before = [], loaded_class(base)
    if before in STAND_INS and loaded_class(result) != before:
        notes.append(
            f"The result loads as {GENERIC_CLASS}, since {before} would replace the steps in its tokenizer.json. "
            "That class ignores the load arguments use_fast=False and add_prefix_space=True, so put such a space in "
            "the text."
        )
    if own_module(result):
        notes.append(
            f"{TOKENIZER_CONFIG} has an auto_map entry, without which AutoTokenizer restores the base's own steps for "
            f"model types such as qwen2. Keep it. It loads with or without trust_remote_code, which runs {MODULE}.py."
        )
    return notes
