"""Making transformers follow a changed split pattern, and naming the runtimes that cannot use a result as it is."""

from collections.abc import Iterator

from tokengraft.export import llama_cpp
from tokengraft.export.configs import GENERIC_CLASS, OWN_FILE_MAP, family
from tokengraft.vocab.configs import settings_of
from tokengraft.vocab.formats import formats_in
from tokengraft.vocab.load import Tokens
from tokengraft.vocab.names import CONFIG, Files
from tokengraft.vocab.tokenizer_json import Document, is_byte_level, model_type, read_json

# Model types for which AutoTokenizer obeys `tokenizer_class`. For some others, such as qwen2, it silently does not.
OBEYING: tuple[str, ...] = (
    "bart",
    "gpt2",
    "gpt_neox",
    "llama",
    "mistral",
    "opt",
    "phi",
    "qwen3",
    "qwen3_moe",
    "roberta",
)
OBEYING += ("bert", "camembert", "mixtral", "mt5", "t5", "xlm-roberta")
_END = "<|endoftext|>"
_T5 = {"eos": "</s>", "unk": "<unk>", "pad": "<pad>"}
_ROBERTA = {"bos": "<s>", "cls": "<s>", "eos": "</s>", "sep": "</s>", "unk": "<unk>", "pad": "<pad>", "mask": "<mask>"}
# The special tokens that a tokenizer's class supplies where the configs name none.
_CLASS_TOKENS = {
    "gptneox": {"bos": _END, "eos": _END, "unk": _END, "pad": "<|padding|>"},
    "gpt": {"bos": _END, "eos": _END, "unk": _END},
    "qwen": {"eos": _END, "unk": _END, "pad": _END},
    "llama": {"bos": "<s>", "eos": "</s>", "unk": "<unk>"},
    **dict.fromkeys(("t5", "mt5", "umt5"), _T5),
    **dict.fromkeys(("roberta", "bart", "xlmroberta", "camembert"), _ROBERTA),
}
AUTO_MAP_NOTE = (
    "tokenizer_config.json has an auto_map entry, without which AutoTokenizer restores the base's own steps for model "
    "types such as qwen2. It names no code: keep it, and load the tokenizer without trust_remote_code."
)


def own_pattern_settings(files: Files, tokens: Tokens) -> Document:
    """What tokenizer_config.json must gain. A class such as Qwen2Tokenizer would bring its own pattern."""
    model, name = read_json(files, CONFIG), family(files).lower().replace("_", "").replace("-", "")
    supplied = next((roles for start, roles in _CLASS_TOKENS.items() if name.startswith(start)), None)
    if supplied is None and name and not name.startswith(("pretrained", "tokenizersbackend")):
        ids = {role: model.get(f"{role}_token_id") for role in ("bos", "eos", "pad")}
        supplied = {role: tokens.pieces[i] for role, i in ids.items() if type(i) is int and i in tokens.added}
    stated, known = settings_of(files), tokens.rows
    roles = {f"{role}_token": token for role, token in (supplied or {}).items() if token in known}
    settings: Document = {key: token for key, token in roles.items() if key not in stated}
    settings["tokenizer_class"] = GENERIC_CLASS
    return settings if model.get("model_type") in OBEYING else settings | {"auto_map": OWN_FILE_MAP}


def pattern_notes(document: Document, copies: Files) -> Iterator[str]:
    """For a result whose split pattern is not its base's."""
    builtin = llama_cpp.builtin_for(document)
    lacking = [name for name, format in formats_in(copies).items() if not format.pattern(copies[name])]
    others = ["tiktoken, unless it is given the pattern in tokenizer.json as pat_str"]
    if lacking:
        others.append(f"any code that reads {' or '.join(lacking)} and has its own pattern")
    others.append("a class loaded by name, such as Qwen2Tokenizer or GPT2Tokenizer")
    if builtin:
        others.append("Ollama, for the models that it runs on its own engine, such as Qwen3, whatever the GGUF says")
        llama = f"llama.cpp and what is built on it, unless tokenizer.ggml.pre is set to {builtin.name}"
        others.append(f"and {llama}, which needs {builtin.build}" if builtin.build else f"and {llama}")
    else:
        others.append("and llama.cpp, with Ollama and LM Studio, which have no such pattern built in")
    yield (
        "The split pattern changed. AutoTokenizer and the tokenizers library follow it. These keep the old one, "
        f"silently, and give ids that the model is not trained on: {'; '.join(others)}."
    )


def converter_notes(base: Tokens, result: Tokens) -> Iterator[str]:
    """For an adapted or trimmed tokenizer. Nothing is said where llama.cpp has no pattern for it anyway."""
    is_hashed = not base.goes_by_model and (is_byte_level(base.document) or model_type(base.document) == "WordPiece")
    if not is_hashed or not llama_cpp.changes_hash(base.tokenizer, result.tokenizer):
        return
    builtin = llama_cpp.builtin_for(result.document)
    if builtin or base.document.get("pre_tokenizer") == result.document.get("pre_tokenizer"):
        name = f'the pre-tokenizer "{builtin.name}"' if builtin else "the base's pre-tokenizer"
        yield (
            "The hash by which llama.cpp's convert_hf_to_gguf.py knows this tokenizer changed, so the script will "
            f"not recognize it. Have its get_vocab_base_pre return {name}."
        )
