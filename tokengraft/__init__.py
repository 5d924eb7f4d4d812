"""Teach a pretrained tokenizer a new language, in the ids of a script you do not need."""

import os
from importlib import import_module
from typing import TYPE_CHECKING, Any

# Prefect and the hub client read these when they are imported.
os.environ.setdefault("DO_NOT_TRACK", "1")
os.environ.setdefault("PREFECT_SERVER_ANALYTICS_ENABLED", "false")
os.environ.setdefault("PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY", "false")
os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
# Or transformers would fetch compiled code from the Hub for a model on a GPU, and run it.
os.environ.setdefault("USE_HUB_KERNELS", "0")
# torch asks the system anew for each large tensor, and small pages make that a sixth of a training's time.
os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")

if TYPE_CHECKING:
    from tokengraft.corpus.count.pretokenizer import BigramCounts, PreTokenizer, WordCounts
    from tokengraft.corpus.read.readers import chunk_boundaries
    from tokengraft.errors import TokengraftError
    from tokengraft.manager import TokenizerManager
    from tokengraft.running import build_tokenizer
    from tokengraft.tokenizer import Tokenizer

__version__ = "0.2.0"
__all__ = [
    "BigramCounts",
    "PreTokenizer",
    "TokengraftError",
    "Tokenizer",
    "TokenizerManager",
    "WordCounts",
    "build_tokenizer",
    "chunk_boundaries",
]

# Loaded on first use, so that `tokenizer --help` imports none of it.
_MODULES = {
    "BigramCounts": "corpus.count.pretokenizer",
    "PreTokenizer": "corpus.count.pretokenizer",
    "TokengraftError": "errors",
    "Tokenizer": "tokenizer",
    "TokenizerManager": "manager",
    "WordCounts": "corpus.count.pretokenizer",
    "build_tokenizer": "running",
    "chunk_boundaries": "corpus.read.readers",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'tokengraft' has no attribute {name!r}")
    return getattr(import_module(f"tokengraft.{_MODULES[name]}"), name)
