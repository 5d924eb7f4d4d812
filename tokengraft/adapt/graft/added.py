"""Writing added tokens. They behave as after transformers' `add_tokens`, or better where that changes no other text."""

import re
from collections.abc import Sequence

from tokengraft.errors import TokengraftError, raise_on_faults
from tokengraft.vocab.configs import Added
from tokengraft.vocab.export.bare import llama_scheme
from tokengraft.vocab.export.classes import can_follow_file, family, loaded_class
from tokengraft.vocab.load import LoadedTokenizer
from tokengraft.vocab.names import Files
from tokengraft.vocab.patterns import splitter
from tokengraft.vocab.tokenizer_json import Document, is_byte_level, piece_bytes, replace_step, spell_bytes, steps


def _flagged(document: Document, texts: Sequence[str], *, normalized: bool) -> Document:
    tokens = [t | {"normalized": normalized} if t["content"] in texts else t for t in document["added_tokens"]]
    return document | {"added_tokens": tokens}


def has_prepend(document: Document) -> bool:
    return any(step["type"] == "Prepend" for step in steps(document.get("normalizer")))


def misread_tokens(document: Document, added: Sequence[Added]) -> list[str]:
    """The tokens that a byte-level decoder garbles: it takes the ü of Zürich for the byte that it spells."""
    if not is_byte_level(document):
        return []
    normalizer, texts = splitter(document).normalizer, [token.text for token in added]
    if normalizer:  # the decoder may be given either form
        texts += [normalizer.normalize_str(token.text) for token in added if not token.special]
    return [text for text in dict.fromkeys(texts) if piece_bytes(text) != text.encode()]


def with_token_steps(files: Files, document: Document, added: Sequence[Added]) -> Document:
    """The document with the steps that these tokens need. Text without them meets none of those steps."""
    if misread := misread_tokens(document, added):
        if not can_follow_file(files):
            raise TokengraftError(
                f"This model needs its own tokenizer class ({loaded_class(files)}), which would garble {misread[0]!r} "
                "when it decodes. Give such words with --add-pieces, or leave them out."
            )
        mending = [replace_step(spell_bytes(text.encode()), Regex=rf"\A{re.escape(text)}\z") for text in misread]
        return document | {"decoder": {"type": "Sequence", "decoders": [*mending, document["decoder"]]}}
    texts = [token.text for token in added]
    if not has_prepend(document):
        # LlamaTokenizer normalizes nothing, but transformers 4 may give it a prefix that a token's text would get too.
        return _flagged(document, texts, normalized=False) if llama_scheme(files) else document
    # A token's own text is normalized too, and with a prefix it would be found only after a space.
    normalize = splitter(document).normalizer.normalize_str
    listed = "|".join(re.escape(normalize(text).removeprefix("▁")) for text in texts)
    # SentencePiece gives a prefix to a text that starts with a token, and LlamaTokenizer does not.
    end = "" if llama_scheme(files) else r"\z"
    unprefixed = replace_step("", Regex=rf"\A▁(?=(?:{listed}){end})")
    normalizer = {"type": "Sequence", "normalizers": [*steps(document["normalizer"]), unprefixed]}
    return _flagged(document | {"normalizer": normalizer}, texts, normalized=True)


def _check_found(result: LoadedTokenizer, text: str) -> None:
    """Of tokens that overlap, the first to start wins, and then the longest. But special ones are looked for first."""
    if result.rows[text] not in (ids := result.encode([text])[0]):
        inside = next((repr(result.pieces[i]) for i in ids if i in result.added), "another token")
        raise TokengraftError(
            f"The token {text!r} would never be found, since {inside} is found inside it first. "
            "Remove one of the two, or spell it otherwise."
        )


def check_added(base: LoadedTokenizer, result: LoadedTokenizer, added: Sequence[Added]) -> bool:
    """Each token is found, and the text around it comes back. Returns whether its spaces do too."""
    garbled, spaces_kept = [], True
    for token in added:
        _check_found(result, token.text)
        for text in (f"zq {token.text} qz", f"({token.text}), qz", f"{token.text} qz"):
            old, new = (one.tokenizer.encode(text, add_special_tokens=False).ids for one in (base, result))
            decoded = result.tokenizer.decode(new, False)
            if base.tokenizer.decode(old, False) == text != decoded:
                spaces_kept = False
                if decoded.replace(" ", "") != text.replace(" ", ""):
                    garbled.append(text)
    if garbled:
        raise_on_faults({"text around added tokens decodes differently": garbled})
    return spaces_kept


def added_notes(files: Files, base: LoadedTokenizer, added: Sequence[Added], spaces_kept: bool) -> list[str]:
    notes = []
    if not spaces_kept or llama_scheme(files) == "always":
        notes.append(
            "As after transformers' add_tokens, this tokenizer starts a new word after an added token, so decoding "
            "can gain or lose a space beside one. Plain words keep their spaces with --add-pieces."
        )
    if family(files).startswith("MBart50") and any(token.special for token in added):
        notes.append(
            "MBart50Tokenizer knows only its own language codes while it loads. Set src_lang to a new code afterwards, "
            "and back to one of its own before save_pretrained."
        )
    for name, format in base.ranked.items():
        if format.pattern(base.files[name]):
            notes.append(f"{name} has the special tokens by name. mistral-common never looks for those in text.")
        else:
            notes.append(
                f"{name} cannot hold added tokens. Give tiktoken those in tokenizer.json as its special_tokens."
            )
    return notes
