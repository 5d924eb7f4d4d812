"""The files that hold a vocabulary. A new format is a module here and an entry in `FORMATS`."""

from collections.abc import Collection

from tokengraft.errors import TokengraftError
from tokengraft.vocab.formats.format import Format
from tokengraft.vocab.formats.lists import MergesTxt, VocabJson, VocabTxt
from tokengraft.vocab.formats.ranks import TekkenJson, TiktokenRanks
from tokengraft.vocab.formats.sentencepiece import SentencePieceModel
from tokengraft.vocab.names import JSON, MODEL, TEKKEN, VOCAB, Files, model_name
from tokengraft.vocab.tokenizer_json import json_object, refuse_lfs_pointer

SENTENCEPIECE, _RANKS = SentencePieceModel(), TiktokenRanks()
# Beside tokenizer.json, which they are all read into and written from. Formats that share a name are told apart by
# content, in this order.
FORMATS: tuple[Format, ...] = (TekkenJson(), _RANKS, SENTENCEPIECE, VocabJson(), MergesTxt(), VocabTxt())


def is_vocabulary_name(name: str) -> bool:
    return any(format.is_named(name) for format in FORMATS)


def main_file(names: Collection[str]) -> str | None:
    """Which of these files to go by where there is no tokenizer.json, if that is clear."""
    if model := model_name(names):
        return model
    whole = [name for name in names if any(format.ranks_by_id and format.is_named(name) for format in FORMATS)]
    nearest = [name for name in whole if "/" not in name] or whole
    candidates = (TEKKEN, nearest[0], VOCAB) if len(nearest) == 1 else (TEKKEN, VOCAB)
    return next((name for name in candidates if name in names), None)


def _format_of(name: str, content: bytes) -> Format | None:
    """A damaged file keeps the format that its name says, so that the error is about that one."""
    named = [format for format in FORMATS if format.is_named(name)]
    return next((format for format in named if format.holds(content)), named[-1] if named else None)


def formats_in(files: Files) -> dict[str, Format]:
    """The format of each of these files that holds a vocabulary, other than tokenizer.json."""
    return {name: format for name, content in files.items() if (format := _format_of(name, content))}


def lone_name(name: str, content: bytes) -> str:
    """For a file given by itself, the name that its format's readers look for. Its own counts only if it is damaged."""
    refuse_lfs_pointer(content, name)
    document = json_object(content)
    if isinstance(document.get("model"), dict):
        return JSON
    # SentencePiece's goes first, since the pieces inside a binary file can pass for lines of a text file.
    format = next((one for one in (SENTENCEPIECE, *FORMATS) if one.alone and one.is_lone(content)), None)
    format = format or _format_of(name.lower(), content)
    if format and format.alone:
        return name if format is _RANKS and (name == MODEL or name.endswith(".tiktoken")) else format.alone
    if not document and name.lower().endswith(".json"):
        return JSON
    raise TokengraftError(
        f"{name} is damaged, or is not a whole tokenizer. Give the model's folder, or a {JSON}, a SentencePiece "
        f".model, a tiktoken rank file, a {TEKKEN} or BERT's {VOCAB}."
    )
