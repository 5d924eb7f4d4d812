"""Whether a model fits this machine, known before torch is imported, and what is said when it does not."""

import gc
import math
import resource
import sys
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from tokengraft.errors import TokengraftError
from tokengraft.model.weights.safetensors import Tensor

LIBRARIES = 1_500_000_000  # torch, transformers and a batch's states
ROOM = 500_000_000  # for states and logits, once the libraries are loaded
_CGROUP = Path("/sys/fs/cgroup")
_turn = threading.Lock()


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
