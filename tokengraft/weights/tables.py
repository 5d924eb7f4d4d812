"""Finding the tensors that are indexed by token."""

import re
from collections.abc import Sequence
from typing import Literal, NamedTuple

from tokengraft.errors import TokengraftError
from tokengraft.vocab.configs import numbers
from tokengraft.vocab.tokenizer_json import Document
from tokengraft.weights.safetensors import FLOAT_TYPES, Tensor

Role = Literal["input", "output", "bias"]

_INPUTS = (
    "embed_tokens|embed_tokens_per_layer|wte|word_embeddings?|shared|embed_in|tok_embeddings|token_embedding"
    "|embeddings?"
)
_OUTPUTS = (
    r"lm_head(\.decoder|\.linear)?|embed_out|output|output_layer|output_projection|head|proj_out|decoder"
    "|vocab_projector|predictions|lm_loss"
)
_NAMES: dict[Role, re.Pattern[str]] = {
    "input": re.compile(rf"(.*\.)?({_INPUTS})\.weight"),
    "output": re.compile(rf"(.*\.)?({_OUTPUTS})\.weight"),
    "bias": re.compile(rf"(.*\.)?(({_OUTPUTS})\.bias|final_logits_bias)"),
}
# Inside a numbered layer, a size that the config explains otherwise equals the vocabulary's by chance.
_LAYER = re.compile(r"\.\d+\.|pos(ition)?_emb|embed_positions|wpe")


class Table(NamedTuple):
    tensor: Tensor
    role: Role


def architecture(config: Document) -> str:
    return str((config.get("architectures") or [config.get("model_type") or "this architecture"])[0])


def is_causal(config: Document) -> bool:
    name = architecture(config)
    if name.endswith("ForConditionalGeneration"):  # a multimodal model, unless it is of T5's kind
        return "text_config" in config and not config.get("is_encoder_decoder")
    return name.endswith("ForCausalLM") or ("GPT" in name and name.endswith("LMHeadModel"))


def named_tables(tensors: Sequence[Tensor], tokens: int) -> list[Table]:
    """The tensors with a table's name and about a vocabulary's rows, the main input matrix first."""
    tables = [
        Table(tensor, role)
        for role, name in _NAMES.items()
        for tensor in tensors
        if name.fullmatch(tensor.name) and len(tensor.shape) <= 2 and tensor.rows > tokens / 2
    ]
    return sorted(tables, key=lambda table: (table.role != "input", "per_layer" in table.tensor.name))


def find_tables(tensors: Sequence[Tensor], config: Document, tokens: int) -> list[Table]:
    """Every tensor with a row for each of a tokenizer's `tokens`. Refuses a model with one that it cannot edit."""

    def refuse(cause: str, remedy: str = "Set the new rows with the model's own code") -> TokengraftError:
        return TokengraftError(f"Cannot place new rows in {architecture(config)}: {cause}. {remedy}.")

    tables = named_tables(tensors, tokens)
    stated = [(key, part[key]) for part, key in numbers(config) if not key.endswith(("_id", "_index"))]
    sizes = {tokens, *(table.tensor.rows for table in tables)}
    sizes |= {value for key, value in stated if "vocab" in key and value > tokens / 2}
    layer_sizes = {value * n for key, value in stated if re.search("intermediate|ff|hidden|posi", key) for n in (1, 2)}
    placed = {table.tensor.name for table in tables}
    for tensor in tensors:
        if tensor.name in placed and tensor.dtype not in FLOAT_TYPES:
            raise refuse(f"{tensor.name} is stored as {tensor.dtype}", "Give a float32, float16 or bfloat16 checkpoint")
    for tensor in tensors:
        suspect = sizes - layer_sizes if _LAYER.search(tensor.name) else sizes
        if tensor.name not in placed and suspect.intersection(tensor.shape):
            raise refuse(f"{tensor.name} {list(tensor.shape)} is indexed by token, and its role is unknown")
    if not tables or tables[0].role != "input":
        raise refuse(f"no embedding matrix fits its tokenizer's {tokens:,} ids", "Check that the two belong together")
    main = tables[0].tensor
    for tensor, _ in tables:
        if abs(tensor.rows - main.rows) > 0.02 * main.rows:
            raise refuse(f"{tensor.name} has {tensor.rows:,} rows and {main.name} has {main.rows:,}")
    if config.get("share_encoder_decoder_embeddings") is False or "tgt_vocab_size" in config:
        raise refuse("its encoder and its decoder have a vocabulary each")
    return tables
