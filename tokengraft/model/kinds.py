"""The kinds of model that can be measured and distilled, told from their files alone."""

from collections.abc import Collection, Mapping
from importlib.util import find_spec
from pathlib import Path
from typing import Literal

from tokengraft.errors import TokengraftError
from tokengraft.model.weights.tables import architecture, is_causal
from tokengraft.vocab.load import LoadedTokenizer, load
from tokengraft.vocab.names import MODULES
from tokengraft.vocab.tokenizer_json import Document

Kind = Literal["causal", "sentence", "masked"]
Folder = Mapping[str, bytes | Path]  # the tokenizer's files and configs as bytes, the rest as paths
KINDS = "a causal language model, a sentence-transformers model or an encoder with its masked-LM head"


class UnloadableError(TokengraftError):
    """The files may be sound, but the model cannot be run here. The message is a clause."""


def tokens_in(files: Folder) -> LoadedTokenizer:
    return load({name: content for name, content in files.items() if isinstance(content, bytes)})


def kind_of(config: Document, names: Collection[str]) -> Kind | None:
    name = architecture(config)
    # A cross-encoder gives no vectors, and a static model has no transformer.
    if MODULES in names and config and not name.endswith(("ForSequenceClassification", "StaticModel")):
        return "masked" if name.endswith("ForMaskedLM") else "sentence"
    if is_causal(config):
        return "causal"
    if name.endswith("ForMaskedLM") or name == "BertForPreTraining":
        return "masked"
    return None


def missing_library(kind: Kind | None, *, training: bool = False) -> str | None:
    """The first library that the work needs and that is not installed."""
    needed = ["torch", "transformers"]
    if training:
        needed += ["accelerate", "peft"]
    if kind == "sentence":
        needed.append("sentence_transformers")
    return next((name.replace("_", "-") for name in needed if not find_spec(name)), None)
