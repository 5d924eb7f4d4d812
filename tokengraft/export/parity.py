"""Whether a folder's `tokenizer.json` and its SentencePiece model cut text alike."""

from collections.abc import Mapping, Sequence

from sentencepiece import SentencePieceProcessor

from tokengraft.vocab.source import JSON, model_name
from tokengraft.vocab.tokenizer_json import backend


def disagreements(files: Mapping[str, bytes], lines: Sequence[str]) -> list[str]:
    """The lines on which the two give different pieces. Ids may differ by the base's own offset."""
    name = model_name(list(files))
    if not name or JSON not in files:
        return []
    processor, tokenizer = SentencePieceProcessor.from_proto(files[name]), backend(files[JSON])
    is_unigram = type(tokenizer.model).__name__ == "Unigram"

    def agree(ours: list[int], theirs: list[int]) -> bool:
        pieces, tokens = processor.id_to_piece(ours), list(map(tokenizer.id_to_token, theirs))
        if pieces == tokens:
            return True
        # Two Unigram paths of one score are equally right, and the libraries round differently.
        if not is_unigram or "".join(pieces) != "".join(tokens):
            return False
        score, other = sum(processor.get_score(ours)), sum(processor.get_score(processor.piece_to_id(tokens)))
        return abs(score - other) <= 1e-6 * abs(score)

    encoded = tokenizer.encode_batch_fast(list(lines), add_special_tokens=False)
    rows = zip(lines, processor.encode(list(lines)), encoded, strict=True)
    return [line for line, ours, theirs in rows if not agree(ours, theirs.ids)]
