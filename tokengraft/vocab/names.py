"""What the files of a model's folder are called."""

import re
from collections import Counter
from collections.abc import Collection, Mapping
from pathlib import PurePosixPath

Files = Mapping[str, bytes]

MODEL = "tokenizer.model"
JSON = "tokenizer.json"
MODEL_NAMES = (MODEL, "spiece.model", "sentencepiece.bpe.model", "sentencepiece.model", "spm.model")
VOCAB = "vocab.txt"
TEKKEN = "tekken.json"
CONFIG = "config.json"
MODEL_CONFIGS = (CONFIG, "generation_config.json", "preprocessor_config.json", "processor_config.json")
TOKENIZER_CONFIG = "tokenizer_config.json"
SPECIAL_TOKENS = "special_tokens_map.json"
ADDED_TOKENS = "added_tokens.json"
TEMPLATE = "chat_template.jinja"
TEMPLATES = "additional_chat_templates"
SETTINGS = (TOKENIZER_CONFIG, SPECIAL_TOKENS, ADDED_TOKENS, TEMPLATE, "chat_template.json")
ADAPTER = "adapter_config.json"  # transformers takes a folder that has it for an adapter
MODULES = "modules.json"  # sentence-transformers' list of a model's parts
ROLES = "tokengraft_config.json"  # what the user has said of the values in the other configs
TABLE = "replaced_ids.csv"
ID_MAP = "id_map.csv"
CARD = "README.md"
LEFT_OUT = ".left-out"  # among a base's fetched files, a JSON list of those that were not fetched
_WEIGHTS = re.compile(
    r".*\.(safetensors|bin|pt|pth|ckpt|h5|msgpack|ot|gguf|ggml|npz|pkl|onnx|onnx_data|tflite|pb|keras|mlmodel|nemo)",
    re.DOTALL,
)


def model_name(names: Collection[str]) -> str | None:
    """Which of these files is the tokenizer's .model, if one is."""
    others = [name for name in names if name.endswith(".model") and "/" not in name]
    return next((name for name in MODEL_NAMES if name in names), others[0] if len(others) == 1 else None)


def archived(table: str, step: int) -> str:
    """The name of an earlier step's table, once a later step has written its own."""
    return f"step{step}_{table}"


def is_table(name: str) -> bool:
    return re.sub(r"^step\d+_", "", name) in (TABLE, ID_MAP)


def is_setting(name: str) -> bool:
    """Whether this is one of the tokenizer's own configs or chat templates."""
    return name in SETTINGS or name.rpartition("/")[0] == TEMPLATES


def is_model_config(name: str) -> bool:
    return "config" in name and name.endswith(".json") and "/" not in name and name not in (*SETTINGS, ADAPTER)


def is_weights(name: str) -> bool:
    """In any format, or the index of their shards."""
    return _WEIGHTS.fullmatch(name.removesuffix(".index.json")) is not None


def is_main_weights(name: str) -> bool:
    """Whether this is one of the files that `--weights` writes."""
    return re.fullmatch(r"model([-.][^/]*)?\.safetensors(\.index\.json)?", name) is not None


def listing(names: Collection[str]) -> str:
    """For a message. A folder that has many of them stands for them all."""
    tops = {name: name.split("/")[0] for name in sorted(names)}
    counts = Counter(tops.values())
    return ", ".join(dict.fromkeys(f"{top}/" if counts[top] > 3 else name for name, top in tops.items()))


def short_name(location: str) -> str:
    """`org/gemma`, `models/gemma/tokenizer.model` and `gemma.model` are all `gemma`."""
    path = PurePosixPath(location)
    name = path.parent.name if path.name in (JSON, TEKKEN, VOCAB, *MODEL_NAMES) else path.name
    return name.removesuffix(".model").removesuffix(".json").removesuffix(".tiktoken").lstrip(".") or "base"
