"""Llama 3, Qwen and Tekken, from their makers' packages. transformers converts them, so no code of ours is trusted."""

import json
import os
from importlib.metadata import PackageNotFoundError, distribution
from pathlib import Path

import pytest
from filelock import FileLock
from support import missing, module

LLAMA3_PATTERN = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}"
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
QWEN_PATTERN = LLAMA3_PATTERN.replace("{1,3}", "")
LLAMA3_SPECIALS = ["<|begin_of_text|>", "<|end_of_text|>", *(f"<|reserved_special_token_{n}|>" for n in range(254))]
QWEN_SPECIALS = ["<|endoftext|>", "<|im_start|>", "<|im_end|>"]
# Raise the number when what is built changes.
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "tokengraft-tests/bases-1"


def packaged(package, path):
    try:
        return Path(distribution(package).locate_file(path))
    except PackageNotFoundError:
        return missing(f"{package} is not installed")


def converted(folder, ranks, pattern, specials, *, qwen=False):
    """A folder as transformers saves it, for a tiktoken rank file."""
    module("transformers")
    from tokenizers.normalizers import NFC
    from transformers import PreTrainedTokenizerFast
    from transformers.convert_slow_tokenizer import TikTokenConverter

    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TIKTOKEN_CACHE_DIR", "")  # it would cache the file by its path
        backend = TikTokenConverter(str(ranks), pattern=pattern, extra_special_tokens=specials).converted()
    if qwen:
        backend.normalizer, backend.model.ignore_merges = NFC(), False
    PreTrainedTokenizerFast(tokenizer_object=backend, eos_token=specials[0]).save_pretrained(folder)
    return folder


def first_ranks(ranks, path, count):
    """A smaller rank file. Any start of one is a whole vocabulary."""
    path.write_bytes(b"".join(ranks.read_bytes().splitlines(keepends=True)[:count]))
    return path


def _cached(name, build):
    CACHE.mkdir(parents=True, exist_ok=True)
    with FileLock(CACHE / f"{name}.lock"):
        if not (CACHE / name).exists():
            build(CACHE / f"{name}.draft").rename(CACHE / name)
    return CACHE / name


@pytest.fixture(scope="session")
def llama3_ranks():
    return packaged("llama-models", "llama_models/llama3/tokenizer.model")


@pytest.fixture(scope="session")
def qwen_ranks():
    return packaged("dashscope", "dashscope/resources/qwen.tiktoken")


@pytest.fixture(scope="session")
def tekken_json():
    return packaged("mistral-common", "mistral_common/data/tekken_240911.json")


@pytest.fixture(scope="session")
def llama3(llama3_ranks):
    """A folder with tokenizer.json and tokenizer_config.json. Tests must not write to it, nor to the next two."""
    return _cached("llama3", lambda folder: converted(folder, llama3_ranks, LLAMA3_PATTERN, LLAMA3_SPECIALS))


@pytest.fixture(scope="session")
def qwen(qwen_ranks):
    return _cached("qwen", lambda folder: converted(folder, qwen_ranks, QWEN_PATTERN, QWEN_SPECIALS, qwen=True))


@pytest.fixture(scope="session")
def tekken(tekken_json):
    """Without the 1,000 special ids that lead tekken.json."""

    def build(folder):
        shipped = json.loads(tekken_json.read_bytes())
        config, ranks = shipped["config"], CACHE / "tekken.tiktoken"
        entries = shipped["vocab"][: config["default_vocab_size"] - config["default_num_special_tokens"]]
        ranks.write_text("".join(f"{entry['token_bytes']} {entry['rank']}\n" for entry in entries))
        return converted(folder, ranks, config["pattern"], ["</s>", "<s>"])

    return _cached("tekken", build)
