"""Which models can be measured and distilled here: by their kind, the libraries and the free memory.

All but a GPU's memory is known before torch is imported.
"""

import gc
import json
import math
import resource
import sys
import threading
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from importlib.util import find_spec
from pathlib import Path
from typing import Literal

import psutil

from tokengraft.errors import TokengraftError
from tokengraft.model.checkpoint import Checkpoint, architecture, is_causal
from tokengraft.model.families import obstacle_to_running
from tokengraft.model.safetensors import Tensor
from tokengraft.vocab.load import LoadedTokenizer, load
from tokengraft.vocab.names import MODULES
from tokengraft.vocab.tokenizer_json import Document

Kind = Literal["causal", "sentence", "masked"]
Folder = Mapping[str, bytes | Path]  # the tokenizer's files and configs as bytes, the rest as paths
KINDS = "a causal language model, a sentence-transformers embedder or an encoder with its masked-LM head"
LIBRARIES = 1_500_000_000  # torch, transformers and a batch's states
ROOM = 500_000_000  # for states and logits, once the libraries are loaded
_CGROUP = Path("/sys/fs/cgroup")
_turn = threading.Lock()


class UnloadableError(TokengraftError):
    """The files may be sound, but the model cannot be run here. The message is a clause."""


def tokens_in(files: Folder) -> LoadedTokenizer:
    return load({name: content for name, content in files.items() if isinstance(content, bytes)})


def _pools(modules: bytes) -> bool:
    """Whether sentence-transformers' modules make one vector of a text. A reranker's and a ColBERT's do not."""
    try:
        return any(
            module["type"].endswith("Pooling") and "Token" not in module["type"] for module in json.loads(modules)
        )
    except (ValueError, TypeError, KeyError, AttributeError):
        return False


def kind_of(config: Document, names: Collection[str], modules: bytes | None = None) -> Kind | None:
    """`modules` is the content of modules.json, where that is at hand."""
    name = architecture(config)
    # A cross-encoder gives no vectors, and a static model has no transformer.
    if MODULES in names and config and not name.endswith(("ForSequenceClassification", "StaticModel")):
        if name.endswith("ForMaskedLM"):
            return "masked"
        return "sentence" if modules is None or _pools(modules) else None
    if is_causal(config):
        return "causal"
    if name.endswith("ForMaskedLM") or name == "BertForPreTraining":
        return "masked"
    return None


def checkpoint_kind(checkpoint: Checkpoint) -> Kind | None:
    names = checkpoint.folder.names
    return kind_of(checkpoint.config, names, checkpoint.small_files.get(MODULES) if MODULES in names else None)


def described(checkpoint: Checkpoint) -> str:
    """Its architecture, for a refusal. That alone would not tell why a reranker or a ColBERT is refused."""
    name = architecture(checkpoint.config)
    unpooled = kind_of(checkpoint.config, checkpoint.folder.names) != checkpoint_kind(checkpoint)
    return f"{name} without a pooling, as in a reranker or a ColBERT," if unpooled else name


def missing_library(kind: Kind | None, *, training: bool = False) -> str | None:
    """The first library that the work needs and that is not installed."""
    needed = ["torch", "transformers"]
    if training:
        needed += ["accelerate"]
    if kind == "sentence":
        needed.append("sentence_transformers")
    return next((name.replace("_", "-") for name in needed if not find_spec(name)), None)


def distillable_kind(checkpoint: Checkpoint) -> Kind:
    name, kind = described(checkpoint), checkpoint_kind(checkpoint)
    if not kind:
        raise TokengraftError(
            f"Distillation needs {KINDS}, and {name} is not one. Use --weights, and train it yourself."
        )
    if "quantization_config" in checkpoint.config:
        raise TokengraftError(f"This {name} is quantized. Distil the model that it was made from, and quantize that.")
    if library := missing_library(kind, training=True):
        raise TokengraftError(f"Distillation needs {library}. Install tokengraft with its [torch] extra.")
    if kind == "causal" and (cause := obstacle_to_running(checkpoint.config)):
        raise TokengraftError(f"Cannot distil {checkpoint.location}: {cause}. Use --weights alone.")
    return kind


def check_checkpoint(checkpoint: Checkpoint, *, calibrate: bool = False, distill: bool = False) -> None:
    """Refuse one that could not be given new rows, or trained as asked. No weights are downloaded."""
    if calibrate and checkpoint_kind(checkpoint) != "causal":
        raise TokengraftError(
            f"--calibrate needs a causal language model, and {described(checkpoint)} is not one. "
            "Use --weights alone, or --distill for an encoder."
        )
    if calibrate and (library := missing_library("causal")):
        raise TokengraftError(f"--calibrate needs {library}. Install tokengraft with its [torch] extra.")
    if distill:
        distillable_kind(checkpoint)
    _ = checkpoint.tables


class OutOfMemoryError(TokengraftError):
    pass


def parameters(tensors: Iterable[Tensor]) -> int:
    return sum(math.prod(tensor.shape) for tensor in tensors)


def available_memory() -> int:
    """In bytes, within a container's limit and the process's own."""
    limits = [psutil.virtual_memory().available]
    with suppress(OSError, ValueError):  # there is no cgroup, or its limit is "max"
        limits.append(int((_CGROUP / "memory.max").read_text()) - psutil.Process().memory_info().rss)
    for kind, used in ((resource.RLIMIT_AS, "vms"), (resource.RLIMIT_DATA, "rss")):
        if (limit := resource.getrlimit(kind)[0]) != resource.RLIM_INFINITY:
            limits.append(limit - getattr(psutil.Process().memory_info(), used))
    return max(0, min(limits))


def device_memory() -> int:
    """What is free where a model runs. This imports torch."""
    import torch

    return torch.cuda.mem_get_info()[0] if torch.cuda.is_available() else available_memory()


def require_memory(needed: int, available: int) -> None:
    if needed > available:
        raise OutOfMemoryError(
            f"The model needs about {needed / 1e9:.1f} GB of memory, and {available / 1e9:.1f} GB are free. "
            "Use a larger machine"
        )


def release_models() -> None:
    """A model's hooks refer back to it, so only the collector frees it."""
    gc.collect()
    sys.modules["torch"].cuda.empty_cache()


@contextmanager
def running_models(remedy: str) -> Iterator[None]:
    """Take turns with other threads, and word a lack of memory, which on a CPU is a plain RuntimeError.

    Several bases' models need not fit at once, and torch has one random state for the whole process.
    """
    try:
        with _turn:
            yield
    except OutOfMemoryError as error:
        raise OutOfMemoryError(f"{error}{remedy}") from error
    except (MemoryError, RuntimeError) as error:
        if isinstance(error, RuntimeError) and not is_lack_of_memory(error):
            raise
        raise OutOfMemoryError(f"The model ran out of memory. Use a larger machine{remedy}") from error


def is_lack_of_memory(error: Exception) -> bool:
    return any(words in str(error).lower() for words in ("out of memory", "allocate memory", "bad_alloc"))
