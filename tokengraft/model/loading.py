"""Loading a network with transformers or sentence-transformers. Its own code and pickles are never loaded."""

import json
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from transformers import AutoModelForMaskedLM
from transformers.utils import logging

from tokengraft.model.families import causal_class
from tokengraft.model.kinds import Folder, Kind, UnloadableError, is_lack_of_memory
from tokengraft.progress import working
from tokengraft.vocab.names import CONFIG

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


def load_network(
    files: Folder, kind: Kind, device: torch.device, dtype: torch.dtype, sharded: bool
) -> tuple[Any, list[Any], int]:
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
            network, pooling, limit = _load(folder, kind, torch.device("cpu") if sharded else device, dtype)
        except (ValueError, OSError, RuntimeError, ImportError, KeyError) as error:
            if is_lack_of_memory(error):
                raise MemoryError from error
            cause = "it needs code of its own" if "trust_remote_code" in str(error) else str(error).split("\n")[0]
            raise UnloadableError(f"transformers cannot load it: {cause.replace(folder, '.').rstrip('.')}") from error
    for module in (network, *pooling):
        module.eval().requires_grad_(False)
        if sharded and module is network:
            _shard(network, device)
        module.to(device)
    # RoBERTa counts two places that hold no token.
    places = (getattr(network.config.get_text_config(), "max_position_embeddings", None) or 2050) - 2
    return network, [module.float() for module in pooling], min(limit or places, places)


def _shard(network: Any, device: torch.device) -> None:
    """FSDP gives each process a part of every layer, one layer at a time. The embeddings stay whole."""
    from torch.distributed.device_mesh import init_device_mesh
    from torch.distributed.fsdp import fully_shard

    mesh = init_device_mesh(device.type, (torch.distributed.get_world_size(),))
    layers = [module for module in network.modules() if type(module).__name__ in (network._no_split_modules or ())]
    for layer in reversed(layers):
        if not any(isinstance(part, torch.nn.Embedding) for part in layer.modules()):
            fully_shard(layer, mesh=mesh, reshard_after_forward=True)


def _load(folder: str, kind: Kind, device: torch.device, dtype: torch.dtype) -> tuple[Any, list[Any], int | None]:
    # A config may name code on the Hub as its implementation.
    options = {"dtype": dtype, "use_safetensors": True, "attn_implementation": None, "experts_implementation": None}
    if device.type != "cpu":  # the host may have less memory than the model needs
        options["device_map"] = {"": device}
    if kind == "sentence":
        from sentence_transformers import SentenceTransformer

        whole = SentenceTransformer(
            folder, device=str(device), trust_remote_code=False, local_files_only=True, model_kwargs=options
        )
        first, *pooling = whole
        if not hasattr(first, "auto_model"):
            raise ValueError(f"its first module is a {type(first).__name__}, and no transformer")
        return first.auto_model, pooling, whole.max_seq_length
    loader = causal_class(json.loads(Path(folder, CONFIG).read_bytes())) if kind == "causal" else AutoModelForMaskedLM
    network, found = loader.from_pretrained(folder, trust_remote_code=False, output_loading_info=True, **options)
    if found["missing_keys"]:
        raise ValueError(f"its checkpoint lacks {min(found['missing_keys'])}")
    return network, [], None
