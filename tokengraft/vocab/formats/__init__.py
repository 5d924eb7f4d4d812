"""The files that hold a vocabulary. A new format is a module here and an entry in `FORMATS`."""

from collections.abc import Collection

from tokengraft.vocab.formats.format import Format
from tokengraft.vocab.formats.lists import MergesTxt, VocabJson
from tokengraft.vocab.formats.sentencepiece import SentencePieceModel
from tokengraft.vocab.formats.tekken import TekkenJson
from tokengraft.vocab.formats.tiktoken import TiktokenRanks
from tokengraft.vocab.formats.wordpiece import VocabTxt
from tokengraft.vocab.names import TEKKEN, VOCAB, Files, model_name

SENTENCEPIECE = SentencePieceModel()
# Beside tokenizer.json, which they are all read into and written from. Formats that share a name are told apart by
# content, in this order.
FORMATS: tuple[Format, ...] = (TekkenJson(), TiktokenRanks(), SENTENCEPIECE, VocabJson(), MergesTxt(), VocabTxt())


def is_vocabulary_name(name: str) -> bool:
    return any(format.is_named(name) for format in FORMATS)


def main_file(names: Collection[str]) -> str | None:
    """Which of these files to go by where there is no tokenizer.json, if that is clear."""
    if model := model_name(names):
        return model
    whole = [name for name in names if any(format.ranks_by_id and format.is_named(name) for format in FORMATS)]
    nearest = [name for name in whole if "/" not in name] or whole
    return next((name for name in (TEKKEN, *nearest * (len(nearest) == 1), VOCAB) if name in names), None)


def formats_in(files: Files) -> dict[str, Format]:
    """The format of each of these files that holds a vocabulary, other than tokenizer.json."""
    found = ((name, [f for f in FORMATS if f.is_named(name) and f.holds(content)]) for name, content in files.items())
    return {name: formats[0] for name, formats in found if formats}
