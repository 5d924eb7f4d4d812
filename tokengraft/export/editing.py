"""Carrying a SentencePiece model's changes into the base's own `tokenizer.json`, and changing nothing else there."""

from collections.abc import Mapping

from tokengraft.vocab.merging import splits
from tokengraft.vocab.sentencepiece import SentencePieceVocabulary
from tokengraft.vocab.tokenizer_json import Document, edit_bpe, token_ids, without_added


def edited_document(
    document: Document, base: SentencePieceVocabulary, adapted: SentencePieceVocabulary, rows: Mapping[int, int]
) -> Document:
    """`rows` gives the document's id for each changed id of the model."""
    gone = {base.pieces[i] for i in rows if i < len(base.pieces)}
    if base.kind == "unigram":
        vocab = list(document["model"]["vocab"])
        if max(rows.values()) >= len(vocab):
            # Added tokens are numbered from the vocabulary's end. Entered in it, they stay put when it grows.
            later = sorted((i, token) for token, i in token_ids(document).items() if i >= len(vocab))
            vocab += [[token, 0.0] for _, token in later]
        for i, row in sorted(rows.items()):
            vocab[row : row + 1] = [[adapted.pieces[i], adapted.scores[i]]]
        return without_added(document, gone) | {"model": document["model"] | {"vocab": vocab}}

    scores = adapted.ordinary_scores
    new = sorted((adapted.pieces[i] for i in rows), key=lambda piece: -scores[piece])
    # A new piece can open the way to one of the base's that had none, and SentencePiece would take it at once.
    stranded = {base.pieces[i] for i in base.unreachable(i for i, kind in enumerate(base.ordinary) if kind)}
    letters, fresh = {piece for piece in new if len(piece) == 1}, set(new)
    revived = [piece for piece in scores if piece not in fresh and (piece in stranded or letters.intersection(piece))]
    merges = [
        pair
        for piece in sorted(revived, key=lambda piece: -scores[piece]) + new
        for pair in splits(piece, scores.__contains__)
        if piece in fresh or fresh.intersection(pair)
    ]
    written = {row: adapted.pieces[i] for i, row in rows.items()}
    return edit_bpe(document, written, gone, merges, lambda pair: scores.get("".join(pair), 0) < base.lowest_score)
