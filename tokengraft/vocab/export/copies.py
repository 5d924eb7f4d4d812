"""The base's other copies of its vocabulary. Each is written again or left out, and none is carried over stale."""

import json

from tokengraft.errors import raise_on_faults
from tokengraft.vocab.formats import SENTENCEPIECE, formats_in, is_vocabulary_name
from tokengraft.vocab.load import load
from tokengraft.vocab.names import JSON, LEFT_OUT, MODEL, Files, is_weights, listing
from tokengraft.vocab.tokenizer_json import Document


def weights_note(names: list[str]) -> str:
    return f"Left out, since they would keep the old rows: {listing(names)}."


def rewritten(files: Files, written: Files, document: Document) -> tuple[dict[str, bytes], list[str]]:
    """The copies with the vocabulary of `document` and the `written` .model, and notes on what is left out."""
    base, formats = load(files), formats_in(files)
    copies, stale, notes = {}, [], list[str]()
    for name in filter(is_vocabulary_name, files):
        format = formats.get(name)
        is_stray = format is SENTENCEPIECE and not base.uses_sentencepiece
        if not format or is_stray or (name not in base.ranked and base.disagreement(name, files[name], format)):
            stale.append(name)
        elif format is SENTENCEPIECE:
            copies[name] = written[MODEL]
        else:
            copies[name] = format.write(files[name], document)
            if wrong := format.differences(copies[name], document):
                raise_on_faults({f"{name} and {JSON} would give different ids": wrong})
            notes += format.caveats(name, files[name], copies[name])
    left_out = json.loads(files.get(LEFT_OUT, b"[]"))
    if stale:
        notes.append(f"Left out, since they disagree with the base's own vocabulary: {listing(stale)}.")
    if weights := list(filter(is_weights, left_out)):
        notes.append(weights_note(weights))
    if others := [name for name in left_out if not is_weights(name)]:
        notes.append(f"Left out as large, hidden or bound to the old vocabulary: {listing(others)}.")
    return copies, notes
