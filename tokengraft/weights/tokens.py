"""Which token each row of a model stands for, and which rows a new tokenizer changes."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

from sentencepiece.sentencepiece_model_pb2 import ModelProto
from tokenizers import Tokenizer

from tokengraft.errors import TokengraftError
from tokengraft.export.convert import tokenizer_json
from tokengraft.vocab.sentencepiece import parse_model
from tokengraft.vocab.source import JSON, model_name
from tokengraft.vocab.tokenizer_json import Document, backend, model_type, read_json, token_ids

UNKNOWN = -1
# The tokenizer classes of these renumber SentencePiece's ids, and only a tokenizer.json tells how.
RENUMBERED = {"xlm-roberta", "xlm-roberta-xl", "camembert", "mbart", "m2m_100", "marian", "xglm", "pegasus", "xmod"}


def is_spare(piece: str) -> bool:
    """Whether a piece is a marker such as `[UNUSED_TOKEN_7]`, which no text needs and a config may rename."""
    return re.fullmatch(r"<[\w|/]{3,}>|\[[\w/]{3,}\]|madeupword\d+", piece, re.ASCII) is not None


def declared_tokens(files: Mapping[str, bytes]) -> list[tuple[str, int, str]]:
    """The file, id and text of each token that a config adds, or claims an id for."""
    config, added = "tokenizer_config.json", "added_tokens.json"
    try:
        decoder = read_json(files, config).get("added_tokens_decoder") or {}
        found = [(config, int(i), token["content"]) for i, token in decoder.items()]
        return found + [(added, int(i), text) for text, i in read_json(files, added).items()]
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise TokengraftError(f"The added tokens in {config} or {added} are damaged. Fetch them again.") from error


class Tokens:
    """A tokenizer as the model sees it: `pieces` is by row."""

    def __init__(self, files: Mapping[str, bytes]) -> None:
        self._files = files
        self.declared = {i: text for _, i, text in declared_tokens(files)}
        if JSON in files:
            unigram = model_type(self.document) == "Unigram"
            try:
                listed = [piece for piece, _ in self.document["model"]["vocab"]] if unigram else []  # duplicates too
                known = dict(enumerate(listed)) | {int(i): piece for piece, i in token_ids(self.document).items()}
                self.added = {*self.declared, *(token["id"] for token in self.document.get("added_tokens", []))}
            except (ValueError, LookupError, TypeError) as error:
                raise TokengraftError(f"The tokens in {JSON} are damaged. Fetch it again.") from error
        else:
            known = dict(enumerate(entry.piece for entry in self._proto.pieces))
            self.added = set(self.declared)
        self.pieces = self.declared | known
        self.size = max(self.pieces, default=-1) + 1

    @cached_property
    def _proto(self) -> ModelProto:
        return parse_model(self._files[model_name(list(self._files)) or ""])[0]

    @cached_property
    def document(self) -> Document:
        return read_json(self._files, JSON) if JSON in self._files else tokenizer_json(self._proto)

    @cached_property
    def tokenizer(self) -> Tokenizer:
        return backend(self._files.get(JSON) or self.document)

    def changed_from(self, old: "Tokens") -> set[int]:
        """The ids that stand for something else than they did. A config may have given a spare piece its real name."""
        return {i for i, piece in self.pieces.items() if piece != old.pieces.get(i) and piece != old.declared.get(i)}

    def parts(self, piece: str) -> list[int]:
        """The encoding of exactly this piece, with UNKNOWN for each character that has no token.

        The model is asked directly: the whole tokenizer would add a prefix, and takes no part of a character.
        """
        model = self.document["model"]
        unigram = model_type(self.document) == "Unigram"
        unknown = model.get("unk_id") if unigram else model["vocab"].get(model.get("unk_token"))
        parts = []
        for token in self.tokenizer.model.tokenize(piece):
            characters = piece.encode()[slice(*token.offsets)].decode(errors="ignore")
            parts += [UNKNOWN] * max(1, len(characters)) if token.id == unknown else [token.id]
        return parts or [UNKNOWN]

    def encode(self, lines: list[str]) -> list[list[int]]:
        return [one.ids for one in self.tokenizer.encode_batch_fast(lines, add_special_tokens=False)]


@dataclass(frozen=True)
class Change:
    """The rows to write, in order, each with the old rows that it is made from."""

    parts: dict[int, list[int]]
    replaced: int
    appended: int


def compare(old: Tokens, new: Tokens, rows: int) -> Change:
    """What must change in a matrix of `rows` rows that was trained with `old`, for it to serve `new`."""
    if (kind := model_type(old.document)) not in ("BPE", "Unigram"):
        raise TokengraftError(f"The checkpoint's tokenizer is {kind}, which cannot be adapted. Give another model.")
    # A tokenizer's class can add tokens that no file of the checkpoint lists, as T5's does. Their rows are trained.
    changed = new.changed_from(old) - {i for i in new.added if i < rows and i not in old.pieces}
    replaced = len(changed & old.pieces.keys())
    # Freeing every script but one still leaves a third in place. Unrelated tokenizers share a few hundred ids.
    if replaced > 0.9 * min(old.size, new.size):
        raise TokengraftError(
            f"The tokenizer was not adapted from this checkpoint's: {replaced:,} of {old.size:,} ids differ. "
            "Give the base that it was adapted from, or a checkpoint trained from that base."
        )
    # A growing matrix also gains rows for any old tokens that had none.
    changed |= set(range(rows, max(changed, default=0)))
    parts = {i: old.parts(new.pieces[i]) if i in new.pieces else [UNKNOWN] for i in sorted(changed)}
    # An added token is plain text, where a piece is spelled as the vocabulary spells it.
    parts |= {i: old.encode([new.pieces[i]])[0] or [UNKNOWN] for i in changed & new.added}
    within = {i: [part if part < rows else UNKNOWN for part in ids] for i, ids in parts.items()}
    return Change(within, replaced, len(changed) - replaced)
