"""Finding the tensors that are indexed by token."""

import re
from collections.abc import Sequence
from typing import Literal, NamedTuple

from tokengraft.errors import TokengraftError
from tokengraft.model.weights.safetensors import FLOAT_TYPES, Tensor
from tokengraft.vocab.configs import extra_rows, numbers
from tokengraft.vocab.names import CONFIG, Files
from tokengraft.vocab.numbering import Numbering
from tokengraft.vocab.tokenizer_json import Document

Role = Literal["input", "output", "bias"]

_INPUTS = (
    "embed_tokens|embed_tokens_per_layer|wte|word_embeddings?|shared|embed_in|tok_embeddings|token_embedding"
    "|embeddings?|input_embedding|tokens_embed|w"
)
_OUTPUTS = (
    r"lm_head(\.decoder|\.linear|\.out_proj)?|embed_out|output|output_layer|output_projection|head|proj_out|decoder"
    r"|pred_layer\.proj|generator_lm_head|vocab_projector|predictions|lm_loss"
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
    return str((config.get("architectures") or [config.get("model_type") or "this model"])[0])


def is_causal(config: Document) -> bool:
    name = architecture(config)
    if name.endswith("ForConditionalGeneration"):  # a multimodal model, unless it is of T5's kind
        return "text_config" in config and not config.get("is_encoder_decoder")
    return name.endswith("ForCausalLM") or bool(re.fullmatch(".*(GPT|CTRL).*LMHeadModel", name))


def _static_tables(tensors: Sequence[Tensor]) -> list[Table]:
    """model2vec's. Where tokens share rows, `mapping` has each token's row, and the matrix is not indexed by token."""
    found = {tensor.name: tensor for tensor in tensors}
    if "embeddings" not in found or not found.keys() <= {"embeddings", "mapping", "weights"}:
        return []
    scales = [Table(found["weights"], "bias")] if "weights" in found else []
    return [Table(found.get("mapping", found["embeddings"]), "input"), *scales]


def _stated_sizes(numbering: Numbering) -> set[int]:
    return {size for value in numbering.with_role("size") for size in value.numbers}


def named_tables(tensors: Sequence[Tensor], tokens: int, files: Files | None = None) -> list[Table]:
    """The tensors with a table's name and about a vocabulary's rows, the main input matrix first."""
    numbering = Numbering(files or {}, tokens)
    stated = _stated_sizes(numbering)
    # A part of the model may have a vocabulary of its own, as BLIP-2's Q-Former, LUKE's entities and a codec have.
    others = {
        size
        for _, section, own in numbering.sections(numbering.configs.get(CONFIG, {}))
        for size in (own, *map(section.get, ("entity_vocab_size", "num_embeddings", "codebook_size")))
        if type(size) is int and not numbering.is_near(size)
    }
    tables = [
        Table(tensor, role)
        for role, name in _NAMES.items()
        for tensor in tensors
        if name.fullmatch(tensor.name) and len(tensor.shape) <= 2
        if tensor.rows in stated or (tensor.rows > tokens / 2 and tensor.rows not in others)
    ]
    tables.sort(key=lambda table: (table.role != "input", "per_layer" in table.tensor.name))
    return tables or [table for table in _static_tables(tensors) if table.tensor.rows > tokens / 2]


def check_floats(tables: Sequence[Table], config: Document) -> None:
    for tensor, _ in tables:
        if tensor.dtype not in FLOAT_TYPES:
            raise TokengraftError(
                f"Cannot edit the rows of {architecture(config)}: {tensor.name} is stored as {tensor.dtype}. "
                "Give a float32, float16 or bfloat16 checkpoint."
            )


def find_tables(tensors: Sequence[Tensor], files: Files, tokens: int) -> list[Table]:
    """Every tensor with a row for each token. Refuses a model with one that it cannot edit."""
    numbering = Numbering(files, tokens)
    config = numbering.configs.get(CONFIG, {})

    def refuse(cause: str, remedy: str = "Edit them with the model's own code") -> TokengraftError:
        return TokengraftError(f"Cannot edit the rows of {architecture(config)}: {cause}. {remedy}.")

    tables = named_tables(tensors, tokens, files)
    if tables and (_static_tables(tensors) or len(tensors) == 1):
        return tables  # a static embedding's rows need nothing else, so they can be sliced whatever their type
    check_floats(tables, config)
    sizes = {tokens, *(table.tensor.rows for table in tables), *_stated_sizes(numbering)}
    widths = (part[key] for part, key in numbers(config) if re.search("intermediate|(?<!o)ff|hidden|posi", key))
    layer_sizes = {width * n for width in widths for n in (1, 2)}
    placed = {table.tensor.name for table in tables}
    for tensor in tensors:
        suspect = sizes - layer_sizes if _LAYER.search(tensor.name) else sizes
        if tensor.name not in placed and suspect.intersection(tensor.shape):
            raise refuse(f"{tensor.name} {list(tensor.shape)} seems indexed by token, and its role is unknown")
    if not tables or tables[0].role != "input":
        raise refuse(
            f"no tensor has both the name of an embedding matrix and rows for its tokenizer's {tokens:,} ids",
            "Check that the two belong together, or edit the rows with the model's own code",
        )
    main, explained = tables[0].tensor, {size + n for size in _stated_sizes(numbering) for n in (0, extra_rows(config))}
    for tensor, _ in tables:
        if abs(tensor.rows - main.rows) > 0.02 * main.rows and not {tensor.rows, main.rows} <= explained:
            raise refuse(f"{tensor.name} has {tensor.rows:,} rows and {main.name} has {main.rows:,}")
    if config.get("share_encoder_decoder_embeddings") is False or "tgt_vocab_size" in config:
        raise refuse("its encoder and its decoder have a vocabulary each")
    return tables
