"""A vocabulary-only GGUF, with which llama.cpp tokenizes as SentencePiece does."""

import tempfile
from pathlib import Path

from gguf import GGUFWriter, TokenType

from tokengraft.errors import TokengraftError
from tokengraft.storage.locations import accessing, filesystem
from tokengraft.storage.store import write_whole
from tokengraft.vocab.configs import content, is_spare, settings_of, vocab_size
from tokengraft.vocab.load import load
from tokengraft.vocab.names import CONFIG, JSON, TOKENIZER_CONFIG, Files
from tokengraft.vocab.sentencepiece import SentencePieceVocabulary
from tokengraft.vocab.templates import chat_templates
from tokengraft.vocab.tokenizer_json import read_json
from tokengraft.vocab.vocabulary import Vocabulary

GGUF = "tokenizer.gguf"
Entry = tuple[str, float, int]  # piece, score and type; GGUF numbers the types as SentencePiece does
_NO_SCORE = -1000.0  # what llama.cpp's converter gives to a token that is no piece


def vocabulary_gguf(files: Files) -> bytes:
    """The GGUF for a tokenizer's files, with its added tokens and chat templates."""
    vocabulary = check_gguf(load(files).vocabulary)
    config = settings_of(files) | read_json(files, TOKENIZER_CONFIG)
    pieces, scores, types = zip(*_entries(vocabulary, files), strict=True)
    ids = {piece: i for i, piece in enumerate(pieces)}

    writer = GGUFWriter(None, "llama")
    writer.add_vocab_size(len(pieces))
    writer.add_tokenizer_model("llama")
    writer.add_tokenizer_pre("default")
    writer.add_token_list(pieces)
    writer.add_token_scores(scores)
    writer.add_token_types(types)
    writer.add_add_space_prefix(vocabulary.habits.dummy_prefix)
    for role in ("bos", "eos", "unk", "pad"):
        named = config.get(f"{role}_token")
        own = getattr(vocabulary.processor, f"{role}_id")()
        if (i := ids.get(content(named or ""), own)) >= 0:
            getattr(writer, f"add_{role}_token_id")(i)
    for role, added in _framing(files, config.get("add_bos_token"), config.get("add_eos_token")).items():
        getattr(writer, f"add_add_{role}_token")(added)
    # The writer's own method would list the names in an order that changes from run to run.
    templates = chat_templates(files)
    writer.add_string("tokenizer.chat_template", templates.pop("default", ""))
    writer.add_array("tokenizer.chat_templates", sorted(templates))
    for name, template in sorted(templates.items()):
        writer.add_string(f"tokenizer.chat_template.{name}", template)

    with tempfile.TemporaryDirectory(prefix="tokengraft-") as scratch:
        writer.write_header_to_file(Path(scratch, GGUF))
        writer.write_kv_data_to_file()
        writer.write_tensors_to_file()
        writer.close()
        return Path(scratch, GGUF).read_bytes()


def write_gguf(files: Files, location: str) -> None:
    """Write the file, over nothing but another vocabulary-only GGUF."""
    fs, path = filesystem(location)
    with accessing(location):
        # The header is the magic, a version and then the number of tensors.
        header = (b"" if fs.isdir(path) else fs.cat_file(path, 0, 16)) if fs.exists(path) else None
    if header is not None and not (header.startswith(b"GGUF") and header[8:] == bytes(8)):
        raise TokengraftError(f"{location} exists, and is not a vocabulary-only GGUF. Give another file's name.")
    write_whole(location, vocabulary_gguf(files))


def check_gguf(vocabulary: Vocabulary) -> SentencePieceVocabulary:
    if not isinstance(vocabulary, SentencePieceVocabulary) or vocabulary.kind != "bpe":
        kind = "Unigram" if vocabulary.kind == "unigram" else "byte-level BPE"
        cause = f"is for SentencePiece BPE tokenizers, and this one is {kind}"
    elif not vocabulary.habits.byte_fallback:
        cause = "needs byte fallback, without which llama.cpp stops at an unknown character"
    elif (spec := vocabulary.proto.normalizer_spec).precompiled_charsmap or spec.remove_extra_whitespaces:
        cause = "would give other ids: this tokenizer normalizes text or spaces, and llama.cpp's BPE does not"
    else:
        return vocabulary
    raise TokengraftError(
        f"The GGUF export {cause}. Leave it out, and convert the whole model with llama.cpp's convert_hf_to_gguf.py."
    )


def _entries(vocabulary: SentencePieceVocabulary, files: Files) -> list[Entry]:
    """One entry for each row of the model."""
    tokens = load(files)
    claims = [(JSON, i, piece) for i, piece in tokens.listed.items()] + [token[:3] for token in tokens.declared]
    listed = tokens.document.get("added_tokens") or [] if JSON in files else []
    special = {token["content"] for token in listed if token.get("special")}
    special |= {token.content for token in tokens.declared if token.flags.get("special")}

    entries = dict(enumerate(zip(vocabulary.pieces, vocabulary.scores, vocabulary.types, strict=True)))
    for file, i, text in claims:
        piece, score, kind = entries.get(i, (text, _NO_SCORE, TokenType.USER_DEFINED))
        if text != piece and not (is_spare(piece) and text in vocabulary.added):
            raise TokengraftError(
                f"{file} has {text!r} at id {i}, where the .model file has {piece!r}. "
                "Run `tokenizer verify` on the folder, and mend it first."
            )
        if text in special and kind != TokenType.UNKNOWN:
            kind = TokenType.CONTROL
        elif text in vocabulary.added and kind == TokenType.NORMAL:
            kind = TokenType.USER_DEFINED
        entries[i] = (text, score, kind)
    size = max(max(entries) + 1, vocab_size(read_json(files, CONFIG)) or 0)
    filled = (entries.get(i, (f"[PAD{i}]", _NO_SCORE, TokenType.UNUSED)) for i in range(size))
    return [(piece, score, int(kind)) for piece, score, kind in filled]


def _framing(files: Files, bos: object, eos: object) -> dict[str, bool]:
    """Whether text gets a first and a last special token, where the files say."""
    single = JSON in files and (load(files).document.get("post_processor") or {}).get("single")
    said = {"bos": "SpecialToken" in single[0], "eos": "SpecialToken" in single[-1]} if single else {}
    return said | {role: flag for role, flag in (("bos", bos), ("eos", eos)) if isinstance(flag, bool)}
