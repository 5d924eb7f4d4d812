"""Running a job, from Python or from the command."""

import os
from collections.abc import Sequence
from typing import Any, TypeVar

from pydantic import ValidationError

from tokengraft.corpus.read.sources import as_sources
from tokengraft.distill.settings import DistillSettings
from tokengraft.errors import TokengraftError, describe_invalid
from tokengraft.flows.engine import run_flow, warm_up
from tokengraft.jobs import JOBS
from tokengraft.scratch.settings import BuildSettings
from tokengraft.settings.corpus import ReadOptions
from tokengraft.settings.forms import Form
from tokengraft.storage.hub import using_token
from tokengraft.storage.locations import is_s3
from tokengraft.storage.store import Store

M = TypeVar("M")


def checked(model: type[M], options: dict[str, Any]) -> M:
    try:
        return model(**options)
    except ValidationError as error:
        raise TokengraftError(describe_invalid(error)) from None


def run_job(name: str, settings: Form) -> dict[str, Any]:
    """Run a job's flow, and return its report. Of a launcher's processes that distil, the others get an empty one."""
    if isinstance(settings, DistillSettings) and int(os.environ.get("WORLD_SIZE") or 1) > 1:
        from tokengraft.distill.stages import distill_together

        return distill_together(settings) or {}
    if isinstance(settings, BuildSettings) and not is_s3(settings.recipe):
        from tokengraft.scratch.recipe_file import recipe_for

        recipe_for(settings)  # a mistake in it need not wait for Prefect to start
    warm_up()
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
