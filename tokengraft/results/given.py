"""Python objects as files in the store, since a flow takes only locations."""

import hashlib
import json
import tempfile
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

import tokenizers

from tokengraft.errors import NetworkError, TokengraftError
from tokengraft.output.ownership import check_output, read_report
from tokengraft.storage.locations import absolute
from tokengraft.storage.store import Store, write_whole
from tokengraft.vocab.load import load
from tokengraft.vocab.names import JSON, is_setting, short_name
from tokengraft.vocab.source import LEFT_OUT, fetch_base, fetch_tokenizer


def is_tokenizer(given: Any) -> bool:
    return isinstance(given, tokenizers.Tokenizer) or hasattr(given, "convert_tokens_to_ids")


def origin_of(tokenizer: Any) -> str | None:
    """Where transformers loaded it from, and so where its model lies."""
    origin = getattr(tokenizer, "name_or_path", None) or None
    # The working folder may change before the run.
    return absolute(str(origin)) if origin and Path(origin).exists() else origin


def check_not_origin(output: str, saved: str, origin: str | None) -> None:
    """Refuse an output that the tokenizer in `saved` was loaded from. Where it has no origin, its pieces tell."""
    if origin:
        check_output(output, [origin])
    elif read_report(output) and _pieces_at(output) == _pieces_at(saved):
        raise TokengraftError(f"{output} holds the base itself. Choose another output folder.")


def _pieces_at(location: str) -> Any:
    with suppress(TokengraftError):  # a damaged result is no one's base
        vocab = load(fetch_tokenizer(location)).document["model"]["vocab"]
        return vocab if isinstance(vocab, dict) else [piece for piece, _ in vocab]  # saving may round the scores
    return None


def save_tokenizer(store: Store, tokenizer: Any) -> str:
    """The tokenizer as it is now, with what `save_pretrained` drops: the .model file and the model's configs."""
    if isinstance(tokenizer, tokenizers.Tokenizer):
        files = {JSON: tokenizer.to_str().encode()}
    else:
        files = _files_at(origin_of(tokenizer))
        with tempfile.TemporaryDirectory(prefix="tokengraft-") as scratch:
            tokenizer.save_pretrained(scratch)
            saved = (path for path in Path(scratch).rglob("*") if path.is_file())
            files |= {path.relative_to(scratch).as_posix(): path.read_bytes() for path in saved}
    digests = {name: hashlib.sha256(content).hexdigest() for name, content in files.items()}
    digest = hashlib.sha256(json.dumps(digests, sort_keys=True).encode()).hexdigest()
    folder = f"{store.location}/objects/bases/{digest}/{short_name(origin_of(tokenizer) or 'base')}"
    for name, content in files.items():
        write_whole(f"{folder}/{name}", content)
    return folder


def _files_at(origin: str | None) -> dict[str, bytes]:
    try:
        files = fetch_base(origin) if origin else {}
    except NetworkError:
        raise
    except TokengraftError:  # a tokenizer can outlive its folder
        return {}
    return {name: content for name, content in files.items() if not is_setting(name) and name != LEFT_OUT}


def save_terms(store: Store, option: str, terms: Iterable[Any]) -> str | None:
    """As JSON, so that no term is taken for a header or a comment."""
    terms = list(terms)
    for term in terms:
        if not isinstance(term, str) or len(term.splitlines()) > 1:
            raise TokengraftError(f"{option} takes a file, or strings of one line each, and not {term!r:.40}.")
    records = "".join(json.dumps({"text": term}) + "\n" for term in terms)
    return (
        f"{store.url(store.put(records.encode()))}#encoding=utf-8&data_format=json&text_column=text" if terms else None
    )
