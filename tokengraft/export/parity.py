"""Whether a folder's `tokenizer.json` and its SentencePiece model cut text alike."""

from collections.abc import Sequence

from tokengraft.vocab.load import load
from tokengraft.vocab.names import Files


def disagreements(files: Files, lines: Sequence[str]) -> list[str]:
    """The lines on which the two give different pieces. Ids may differ by the base's own offset."""
    loaded = load(files)
    if not (model := loaded.model):
        return []

    def agree(ours: list[int], theirs: list[int]) -> bool:
        pieces, tokens = [model.pieces[i] for i in ours], list(map(loaded.tokenizer.id_to_token, theirs))
        # An added token has spaces where its piece has ▁.
        return pieces == list(map(model.spell, tokens)) or model.scores_alike(pieces, tokens)

    rows = zip(lines, model.encode(lines), loaded.encode(list(lines)), strict=True)
    return [line for line, ours, theirs in rows if not agree(ours, theirs)]
