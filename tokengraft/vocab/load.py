"""The one loader: from a tokenizer's files to its tokens, its encoder and the vocabulary to adapt.

Every stage of a run loads the same files, so what is parsed is kept by content and shared. Never change any of it.
"""

import json
import re
from functools import cached_property, lru_cache

from tokenizers import Tokenizer

from tokengraft.errors import TokengraftError
from tokengraft.vocab.configs import TOKEN_LISTS, Declared, declared_tokens, numbered_ids
from tokengraft.vocab.encoders import Encoder, TokenizersEncoder
from tokengraft.vocab.formats import SENTENCEPIECE, Format, formats_in, main_file
from tokengraft.vocab.kinds import KINDS
from tokengraft.vocab.kinds.sentencepiece import SentencePieceVocabulary, parse_model
from tokengraft.vocab.names import JSON, SPECIAL_TOKENS, TOKENIZER_CONFIG, VOCAB, Files, is_setting, model_name
from tokengraft.vocab.numbering import ids_in_use
from tokengraft.vocab.tokenizer_json import (
    KEPT,
    Document,
    backend,
    is_byte_level,
    model_type,
    piece_bytes,
    read_json,
    shared_backend,
    token_ids,
    word_mark,
)
from tokengraft.vocab.vocabulary import Vocabulary

_NUMBERED = "numbered_ids_config.json"
_OTHER_BASE = "Give a SentencePiece, byte-level BPE or BERT base, or train a new tokenizer with `tokenizer build`."


def learning_files(files: Files) -> dict[str, bytes]:
    """Those of a base's files that decide what is learnt. Of the model's configs, only the ids that they name do."""
    formats, model = formats_in(files), model_name(files)
    whole = {name for name, format in formats.items() if format.ranks_by_id or name == model}
    if JSON not in files:
        whole.add(VOCAB)
    kept = {name: content for name, content in files.items() if name == JSON or name in whole or is_setting(name)}
    ids = ids_in_use(files)
    return kept | ({_NUMBERED: json.dumps({"token_ids": sorted(ids)}).encode()} if ids else {})


@lru_cache(KEPT)
def _document(content: bytes) -> Document:
    document = read_json({JSON: content}, JSON)
    model_type(document)
    return document


class LoadedTokenizer:
    """A tokenizer as its model sees it. Each part is parsed on first use, so a damaged one fails only its user."""

    def __init__(self, files: Files) -> None:
        self.files, self.formats = files, formats_in(files)
        self.model_file = next((name for name, format in self.formats.items() if format is SENTENCEPIECE), None)

    @property
    def source(self) -> tuple[str, Format]:
        """The file to go by where there is no tokenizer.json."""
        if not (name := main_file(self.formats)):
            raise TokengraftError(
                f"There is no {JSON}, and no other file that holds a whole tokenizer. Fetch the model's files again."
            )
        return name, self.formats[name]

    def disagreement(self, name: str, content: bytes, format: Format) -> list[str]:
        """What shows that a copy of the vocabulary is stale or damaged."""
        if format is SENTENCEPIECE:
            return [] if content == self.files.get(self.model_file or "") else [name]
        try:
            return format.differences(content, self.document)
        except TokengraftError as error:
            return [str(error)]

    @cached_property
    def ranked(self) -> dict[str, Format]:
        """The files that take ids for ranks, and that are true copies of the vocabulary."""
        found = {name: format for name, format in self.formats.items() if format.ranks_by_id}
        given = None if JSON in self.files else self.source[0]
        return {n: f for n, f in found.items() if n == given or not self.disagreement(n, self.files[n], f)}

    @cached_property
    def document(self) -> Document:
        """The tokenizer.json, or one made from the file that stands in for it."""
        if JSON in self.files:
            return _document(self.files[JSON])
        name, format = self.source
        return format.read(self.files, name)

    @cached_property
    def tokenizer(self) -> Tokenizer:
        return shared_backend(self.files[JSON]) if JSON in self.files else backend(self.document)

    @cached_property
    def model(self) -> SentencePieceVocabulary | None:
        """The SentencePiece model. Unlike a base to adapt, it may be a word or character model."""
        if not self.model_file:
            return None
        if isinstance(parsed := vars(self).get("vocabulary"), SentencePieceVocabulary):
            return parsed
        proto, processor = parse_model(self.files[self.model_file])
        model = SentencePieceVocabulary(proto)
        model.processor = processor
        return model

    @cached_property
    def declared(self) -> list[Declared]:
        return declared_tokens(self.files)

    @cached_property
    def numbered(self) -> list[int]:
        """The ids that any config gives by number."""
        return [i for name in (_NUMBERED, TOKENIZER_CONFIG) for i in numbered_ids(read_json(self.files, name))]

    @cached_property
    def renamed(self) -> dict[int, str]:
        """The configs' name for each id that they give. It may be the real name of a spare piece."""
        return {token.id: token.content for token in self.declared}

    @cached_property
    def listed(self) -> dict[int, str]:
        """The tokens in the vocabulary's own file, by id."""
        if JSON not in self.files and self.model:
            return dict(enumerate(self.model.pieces))
        vocab = self.document["model"]["vocab"]
        try:
            pieces = dict(enumerate(piece for piece, _ in vocab)) if isinstance(vocab, list) else {}  # duplicates too
            return pieces | {int(i): piece for piece, i in token_ids(self.document).items()}
        except (ValueError, LookupError, TypeError) as error:
            raise TokengraftError(f"The tokens in {JSON} are damaged. Fetch it again.") from error

    @cached_property
    def pieces(self) -> dict[int, str]:
        """By id, which is the model's row."""
        return self.renamed | self.listed

    @cached_property
    def rows(self) -> dict[str, int]:
        """By piece. What only the configs add has a row unless a tokenizer.json leaves it out."""
        listed = {piece: i for i, piece in self.listed.items()}
        return listed if JSON in self.files else listed | {token.content: token.id for token in self.declared}

    @cached_property
    def added(self) -> set[int]:
        has_own = self.listed and (JSON in self.files or not self.model_file)
        return {*self.renamed, *(token["id"] for token in (self.document.get("added_tokens") if has_own else []) or [])}

    @cached_property
    def size(self) -> int:
        return max(self.pieces, default=-1) + 1

    @cached_property
    def continuing(self) -> list[int]:
        """The ids that start inside a character, with one of UTF-8's continuation bytes."""
        if self.uses_sentencepiece or not is_byte_level(self.document):
            return [i for i, piece in self.pieces.items() if re.fullmatch("<0x[89AB][0-9A-F]>", piece)]
        ordinary = ((i, piece) for i, piece in self.pieces.items() if i not in self.added)
        return [i for i, piece in ordinary if b"\x80" <= piece_bytes(piece[:1]) < b"\xc0"]

    def changed_from(self, old: "LoadedTokenizer") -> set[int]:
        """The ids that stand for something else than they did."""
        return {i for i, piece in self.pieces.items() if piece != old.pieces.get(i) and piece != old.renamed.get(i)}

    def encode(self, lines: list[str]) -> list[list[int]]:
        """By tokenizer.json, whose ids are the model's rows."""
        return TokenizersEncoder(self.tokenizer, self.document).encode(lines)

    @property
    def uses_sentencepiece(self) -> bool:
        """Whether adapting edits the .model. One that lies beside a byte-level tokenizer.json is a stray."""
        return bool(self.model_file) and not (JSON in self.files and is_byte_level(self.document))

    @cached_property
    def encoder(self) -> Encoder:
        if self.uses_sentencepiece and self.model:
            return self.model.encoder
        return TokenizersEncoder(self.tokenizer, self.document)

    @cached_property
    def vocabulary(self) -> Vocabulary:
        """A kind that cannot be adapted is refused."""
        vocabulary = next(filter(None, (kind.read(self) for kind in KINDS.values())), None)
        if vocabulary is None:
            raise _not_adaptable(self.document)
        reserved = (i for name, format in self.ranked.items() for i in format.reserved(self.files[name]))
        vocabulary.pinned = frozenset([*self.numbered, *reserved])
        vocabulary.ranks_by_id = bool(self.ranked)
        processor = self.document.get("post_processor") if JSON in self.files else None
        named = [read_json(self.files, TOKENIZER_CONFIG), read_json(self.files, SPECIAL_TOKENS), processor or {}]
        # These list every added token, so being named there does not show that a placeholder is in use.
        lists = ("added_tokens_decoder", *TOKEN_LISTS)
        vocabulary.configs = json.dumps([{k: v for k, v in part.items() if k not in lists} for part in named])
        for name in filter(lambda name: "chat_template" in name, self.files):
            vocabulary.configs += self.files[name].decode(errors="replace")
        return vocabulary


def _not_adaptable(document: Document) -> TokengraftError:
    kind, mark = model_type(document), word_mark(document)
    if kind in ("WordLevel", "WordPiece"):
        trait = "has no pieces that continue a word"
    elif mark:
        trait = f"marks parts of words with {mark!r}"
    elif any(piece.startswith("▁") for piece in token_ids(document)):
        return TokengraftError(
            f"This tokenizer.json is {kind} in SentencePiece's style, and has no .model beside it to adapt. "
            "Give a folder that has one, if the model does; `tokenizer verify --restore` puts a lost one back."
        )
    else:
        trait = "is neither byte-level BPE nor SentencePiece's"
    return TokengraftError(f"This {kind} tokenizer {trait}, so tokengraft cannot adapt it. {_OTHER_BASE}")


@lru_cache(KEPT)
def _load(files: tuple[tuple[str, bytes], ...]) -> LoadedTokenizer:
    return LoadedTokenizer(dict(files))


def load(files: Files) -> LoadedTokenizer:
    """The tokenizer in files from `fetch_tokenizer`."""
    return _load(tuple(sorted(learning_files(files).items())))


def load_vocabulary(files: Files) -> Vocabulary:
    return load(files).vocabulary


def encoder_in(files: Files) -> Encoder:
    """The `.model` where there is one, since adapting goes by that."""
    return load(files).encoder
