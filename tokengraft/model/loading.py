"""A model in torch, loaded by transformers or sentence-transformers. Its own code and pickles are never loaded."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from transformers import AutoModelForCausalLM, AutoModelForMaskedLM
from transformers.utils import logging

from tokengraft.model.kinds import Folder, Kind, UnloadableError
from tokengraft.model.memory import is_lack_of_memory
from tokengraft.progress import working

_PICKLES = (".bin", ".pt", ".pth", ".pkl", ".ckpt")


@contextmanager
def quiet() -> Iterator[None]:
    verbosity, bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(verbosity)
        if bars:
            logging.enable_progress_bar()


def default_device() -> torch.device:
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


def has_fast_bfloat16(device: torch.device) -> bool:
    """Without the instructions, bfloat16 products take ten times as long as float32 ones."""
    if device.type == "cuda":
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    return device.type == "cpu" and bool(torch.cpu._is_avx512_bf16_supported())


def load_network(files: Folder, kind: Kind, device: torch.device, dtype: torch.dtype) -> tuple[Any, list[Any], int]:
    """The transformer, frozen; the layers that make a sentence's vector of its states; the most tokens it reads."""
    with tempfile.TemporaryDirectory(prefix="tokengraft-") as folder, quiet(), working("Loading the model"):
        for name, content in files.items():
            if name.endswith(_PICKLES):
                continue
            path = Path(folder, name)
            path.parent.mkdir(parents=True, exist_ok=True)
            if isinstance(content, Path):
                path.symlink_to(content.absolute())
            else:
                path.write_bytes(content)
        try:
            network, pooling, limit = _load(folder, kind, dtype)
        except (ValueError, OSError, RuntimeError, ImportError, KeyError) as error:
            if is_lack_of_memory(error):
                raise MemoryError from error
            cause = "it needs code of its own" if "trust_remote_code" in str(error) else str(error).split("\n")[0]
            raise UnloadableError(f"transformers cannot load it: {cause.replace(folder, '.').rstrip('.')}") from error
    if device.type == "cpu" and dtype == torch.bfloat16:
        with quiet():
            network.set_attn_implementation("eager")  # SDPA's backward pass is the slower one there
    for module in (network, *pooling):
        module.to(device).eval().requires_grad_(False)
    # RoBERTa counts two places that hold no token.
    places = (getattr(network.config.get_text_config(), "max_position_embeddings", None) or 2050) - 2
    return network, [module.float() for module in pooling], min(limit or places, places)


def _load(folder: str, kind: Kind, dtype: torch.dtype) -> tuple[Any, list[Any], int | None]:
    options = {"dtype": dtype, "use_safetensors": True}
    if kind == "sentence":
        from sentence_transformers import SentenceTransformer

        whole = SentenceTransformer(
            folder, device="cpu", trust_remote_code=False, local_files_only=True, model_kwargs=options
        )
        first, *pooling = whole
        if not hasattr(first, "auto_model"):
            raise ValueError(f"its first module is a {type(first).__name__}, and no transformer")
        return first.auto_model, pooling, whole.max_seq_length
    loader = AutoModelForCausalLM if kind == "causal" else AutoModelForMaskedLM
    network, found = loader.from_pretrained(folder, trust_remote_code=False, output_loading_info=True, **options)
    if found["missing_keys"]:
        raise ValueError(f"its checkpoint lacks {min(found['missing_keys'])}")
    return network, [], None
