"""Which rows of a model a new tokenizer changes, and which old rows each is made from."""

from dataclasses import dataclass

from tokengraft.errors import TokengraftError
from tokengraft.vocab.load import LoadedTokenizer
from tokengraft.vocab.tokenizer_json import model_type, unknown_id
from tokengraft.vocab.wordpiece import longest_match

UNKNOWN = -1


def _word_parts(tokens: LoadedTokenizer, piece: str) -> list[int]:
    """Longest match first, as WordPiece reads. It would give up the whole word for one character that it lacks."""
    model = tokens.document["model"]
    prefix, ids = model.get("continuing_subword_prefix", "##"), model["vocab"]
    lead, rest, parts = (prefix if piece.startswith(prefix) else ""), piece.removeprefix(prefix), []
    while rest:
        size = longest_match(rest, lead, ids) or 1
        parts.append(ids.get(lead + rest[:size], ids.get(rest[0], ids.get(prefix + rest[0], UNKNOWN))))
        lead, rest = prefix, rest[size:]
    return parts or [UNKNOWN]


def _parts(tokens: LoadedTokenizer, piece: str) -> list[int]:
    """The encoding of exactly this piece, with UNKNOWN for each character that has no token.

    The model is asked directly: the whole tokenizer would add a prefix, and takes no part of a character.
    """
    unknown, parts = unknown_id(tokens.document), []
    if model_type(tokens.document) == "WordPiece":
        return _word_parts(tokens, piece)
    for token in tokens.tokenizer.model.tokenize(piece):
        characters = piece.encode()[slice(*token.offsets)].decode(errors="ignore")
        parts += [UNKNOWN] * max(1, len(characters)) if token.id == unknown else [token.id]
    return parts or [UNKNOWN]


@dataclass(frozen=True)
class Change:
    """The rows to write, in order, each with the old rows that it is made from."""

    parts: dict[int, list[int]]
    replaced: int
    appended: int


def _refuse_trimmed(old: LoadedTokenizer, new: LoadedTokenizer, changed: set[int]) -> None:
    """Adapting puts new pieces in ids. Trimming moves the old ones, and all of them down."""
    shifts = [i - old.rows[new.pieces[i]] for i in changed if new.pieces[i] in old.rows]
    lowered = sum(shift < 0 for shift in shifts)
    if new.size < old.size and lowered > max(0.9 * len(shifts), len(changed) / 2):
        raise TokengraftError(
            f"The tokenizer comes from a trimmed one, and the checkpoint was not trimmed so: {lowered:,} of its pieces "
            "have higher ids. Trim the checkpoint with `tokenizer trim --weights`, and give that."
        )


def compare(old: LoadedTokenizer, new: LoadedTokenizer, rows: int) -> Change:
    """What must change in a matrix of `rows` rows that was trained with `old`, for it to serve `new`."""
    if (kind := model_type(old.document)) not in ("BPE", "Unigram", "WordPiece"):
        raise TokengraftError(f"The checkpoint's tokenizer is {kind}, which cannot be adapted. Give another model.")
    # A tokenizer's class can add tokens that no file of the checkpoint lists, as T5's does. Their rows are trained.
    # A token that a run added is in the vocabulary proper.
    own = new.model.ids if new.model else new.document["model"]["vocab"]
    spell = new.model.spell if new.model else str
    unlisted = {i for i in new.added if i < rows and i not in old.pieces and spell(new.pieces[i]) not in own}
    changed = new.changed_from(old) - unlisted
    replaced = len(changed & old.pieces.keys())
    _refuse_trimmed(old, new, changed)
    # Freeing every script but one still leaves a third in place. Unrelated tokenizers share a few hundred ids.
    if replaced > 0.9 * min(old.size, new.size):
        raise TokengraftError(
            f"The tokenizer was not adapted from this checkpoint's: {replaced:,} of {old.size:,} ids differ. "
            "Give the base that it was adapted from, or a checkpoint trained from that base; if either was trimmed, "
            "both must be."
        )
    # A growing matrix also gains rows for any old tokens that had none.
    changed |= set(range(rows, max(changed, default=0)))
    parts = {i: _parts(old, new.pieces[i]) if i in new.pieces else [UNKNOWN] for i in sorted(changed)}
    # An added token is plain text, where a piece is spelled as the vocabulary spells it.
    parts |= {i: old.encode([new.pieces[i]])[0] or [UNKNOWN] for i in changed & new.added}
    # The model would go on producing pieces that the tokenizer has lost from its end.
    parts |= {i: [UNKNOWN] for i in range(new.size, min(old.size, rows)) if i in old.pieces and i not in old.added}
    within = {i: [part if part < rows else UNKNOWN for part in ids] for i, ids in sorted(parts.items())}
    return Change(within, replaced, len(changed) - replaced)
