"""Running a job from Python or from the command. A flow takes only locations, so objects become files in the store."""

import hashlib
import json
import os
import tempfile
from collections.abc import Iterable, Sequence
from contextlib import nullcontext, suppress
from pathlib import Path
from typing import Any, TypeVar

import tokenizers
from pydantic import ValidationError

from tokengraft.corpus.read.sources import as_sources
from tokengraft.distill import launched
from tokengraft.errors import NetworkError, TokengraftError, describe_invalid
from tokengraft.flows.engine import run_flow, warm_up
from tokengraft.jobs import JOBS
from tokengraft.output.ownership import check_output, read_report
from tokengraft.scratch.settings import BuildSettings
from tokengraft.settings.corpus import ReadOptions
from tokengraft.settings.forms import Form
from tokengraft.storage.hub import using_token
from tokengraft.storage.locations import absolute, is_s3
from tokengraft.storage.store import Store
from tokengraft.vocab.load import load
from tokengraft.vocab.names import JSON, is_setting, short_name
from tokengraft.vocab.source import LEFT_OUT, fetch_base, fetch_tokenizer

M = TypeVar("M")


def checked(model: type[M], options: dict[str, Any]) -> M:
    try:
        return model(**options)
    except ValidationError as error:
        raise TokengraftError(describe_invalid(error)) from None


def run_job(name: str, settings: Form) -> dict[str, Any]:
    """Run a job's flow, and return its report. Of a launcher's processes that distil, the others get an empty one."""
    if isinstance(settings, BuildSettings) and not is_s3(settings.recipe):
        from tokengraft.scratch.recipe_file import recipe_for

        recipe_for(settings)  # a mistake in it need not wait for Prefect to start
    shared = launched.is_launched() and (name == "distill" or getattr(settings, "distill", False))
    if shared and not launched.is_first():
        from tokengraft.distill.stages import join_trainings

        join_trainings(Store(settings.store))
        return {}
    warm_up()
    with launched.leading() if shared else nullcontext():
        return run_flow(JOBS[name].flow, settings=settings)


def build_tokenizer(
    recipe: str | os.PathLike[str],
    training_data: Any,
    output: str | os.PathLike[str],
    *,
    vocab_size: int | None = None,
    model_type: str | None = None,
    user_defined_symbols: Sequence[str] = (),
    evaluate: bool = False,
    test_text: Any = None,
    store: str | os.PathLike[str] | None = None,
    hf_token: str | None = None,
    **reading: str,
) -> dict[str, Any]:
    """Train a tokenizer by a built-in recipe or a TOML file, write it to `output` and return its report.

    Text is a location, a list of locations, an iterable of strings or a `datasets.Dataset`. `reading` takes options
    such as `text_column="body"`. The report's `notes` say where the result differs from what was asked.
    """
    cache = Store(os.fspath(store) if store else None)
    with using_token(hf_token):
        options = checked(ReadOptions, reading)
        given = {
            "recipe": os.fspath(recipe),
            "reading": options,
            "training_data": as_sources(training_data, cache, options),
            "output": os.fspath(output),
            "vocab_size": vocab_size,
            "model_type": model_type,
            "user_defined_symbols": user_defined_symbols,
            "evaluate": evaluate,
            "test_text": [] if test_text is None else as_sources(test_text, cache, options),
            "store": cache.location if store else None,
        }
        return run_job("build", checked(BuildSettings, given))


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
        store.write(f"{folder}/{name}", content)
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
