"""The files that hold a vocabulary. A new format is a module here and an entry in `FORMATS`."""

from tokengraft.vocab.formats.format import Format
from tokengraft.vocab.formats.lists import MergesTxt, VocabJson, VocabTxt
from tokengraft.vocab.formats.sentencepiece import SentencePieceModel
from tokengraft.vocab.names import Files

SENTENCEPIECE = SentencePieceModel()
# Beside tokenizer.json, which they are all read into and written from.
FORMATS: tuple[Format, ...] = (SENTENCEPIECE, VocabJson(), MergesTxt(), VocabTxt())


def is_vocabulary_name(name: str) -> bool:
    return any(format.is_named(name) for format in FORMATS)


def formats_in(files: Files) -> dict[str, Format]:
    """The format of each of these files that holds a vocabulary, other than tokenizer.json."""
    found = ((name, [f for f in FORMATS if f.is_named(name)]) for name in files)
    return {name: formats[0] for name, formats in found if formats}
