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
# Beside its configs and its code, what a model needs to run or to be passed on.
_NEEDED = re.compile(
    r"""
    README(\.base\d*)?\.md | \.gitattributes | modules\.json | [^/]*\.jinja
    | (?i: (\w+[-_ ])? (licen[cs]e|notice|copying|use_policy) ) ([-_.][A-Z\d][A-Z\d.-]*)? (\.(md|txt|rst|pdf))?
    | normalizer\.json  # Whisper's spellings
    | artifact\.metadata  # ColBERT's config
    | SYSTEM_PROMPT\.txt  # Mistral's
    | (entity_vocab|emoji|byte_maps)\.json  # for the tokenizers of LUKE, GPT-NeoX-Japanese and MyT5
    """,
    re.VERBOSE,
)
# A trainer's configs name the user's data and machines.
_OF_TRAINING = re.compile(r"(?i)(?<![a-z])(train|run|eval|data|sweep|wandb|hydra|accelerate|deepspeed|ds_|sft|lora)")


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


def _is_config(name: str) -> bool:
    is_named = re.fullmatch(r".*(config[^/]*|params)\.json", name) is not None
    return is_named and not _OF_TRAINING.search(name) and name.rpartition("/")[2] != ADAPTER


def is_model_config(name: str) -> bool:
    return "config" in name and _is_config(name) and "/" not in name and name not in SETTINGS


def is_needed(name: str) -> bool:
    """Whether a model needs this kind of file. A trainer's folder also holds data, logs and predictions."""
    return _NEEDED.fullmatch(name) is not None or is_setting(name) or _is_config(name)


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
