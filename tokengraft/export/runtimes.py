"""Naming the runtimes that cannot use a result as it is."""

from collections.abc import Iterator

from tokengraft.export import llama_cpp
from tokengraft.vocab.formats import formats_in
from tokengraft.vocab.load import Tokens
from tokengraft.vocab.names import Files
from tokengraft.vocab.tokenizer_json import Document, is_byte_level, model_type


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
        by_hand = f"its get_vocab_base_pre return {name}"
        remedy = f"Have {by_hand}"
        if builtin and is_byte_level(base.document):
            remedy = f"`tokenizer gguf DIR --model` converts a causal model all the same. By hand, have {by_hand}"
        yield (
            "The hash by which llama.cpp's convert_hf_to_gguf.py knows this tokenizer changed, so the script will "
            f"not recognize it. {remedy}."
        )
