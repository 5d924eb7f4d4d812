"""What the files of a model's folder are called."""

from collections.abc import Collection, Mapping

Files = Mapping[str, bytes]

MODEL = "tokenizer.model"
JSON = "tokenizer.json"
MODEL_NAMES = (MODEL, "spiece.model", "sentencepiece.bpe.model", "sentencepiece.model", "spm.model")
CONFIG = "config.json"
MODEL_CONFIGS = (CONFIG, "generation_config.json", "preprocessor_config.json", "processor_config.json")
TOKENIZER_CONFIG = "tokenizer_config.json"
SPECIAL_TOKENS = "special_tokens_map.json"
ADDED_TOKENS = "added_tokens.json"
TEMPLATE = "chat_template.jinja"
TEMPLATES = "additional_chat_templates"
SETTINGS = (TOKENIZER_CONFIG, SPECIAL_TOKENS, ADDED_TOKENS, TEMPLATE, "chat_template.json")


def model_name(names: Collection[str]) -> str | None:
    """Which of these files is the tokenizer's .model, if one is."""
    others = [name for name in names if name.endswith(".model") and "/" not in name]
    return next((name for name in MODEL_NAMES if name in names), others[0] if len(others) == 1 else None)


def is_setting(name: str) -> bool:
    """Whether this is one of the tokenizer's own configs or chat templates."""
    return name in SETTINGS or name.rpartition("/")[0] == TEMPLATES


def is_model_config(name: str) -> bool:
    return "config" in name and name.endswith(".json") and "/" not in name and name not in SETTINGS
