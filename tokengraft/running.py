"""Running a build, a trimming or a distillation, from Python or from the command."""

import os
from collections.abc import Sequence
from typing import Any

from pydantic import ValidationError

from tokengraft.corpus.read.sources import as_sources
from tokengraft.errors import TokengraftError, describe_invalid
from tokengraft.flows.engine import run_flow, warm_up
from tokengraft.scratch.recipe_file import recipe_for
from tokengraft.scratch.settings import BuildSettings
from tokengraft.settings.corpus import ReadOptions
from tokengraft.settings.model import DistillSettings
from tokengraft.settings.trim import TrimSettings
from tokengraft.storage.hub import using_token
from tokengraft.storage.locations import is_s3
from tokengraft.storage.store import Store


def run_build(settings: BuildSettings) -> dict[str, Any]:
    if not is_s3(settings.recipe):
        recipe_for(settings)  # a mistake in it need not wait for Prefect to start
    warm_up()
    from tokengraft.flows.build import build

    return run_flow(build, settings=settings)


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
        try:
            options = ReadOptions(**reading)
            settings = BuildSettings(
                recipe=os.fspath(recipe),
                reading=options,
                training_data=as_sources(training_data, cache, options),
                output=os.fspath(output),
                vocab_size=vocab_size,
                model_type=model_type,
                user_defined_symbols=user_defined_symbols,
                evaluate=evaluate,
                test_text=[] if test_text is None else as_sources(test_text, cache, options),
                store=cache.location if store else None,
            )
        except ValidationError as error:
            raise TokengraftError(describe_invalid(error)) from None
        return run_build(settings)


def run_trim(settings: TrimSettings) -> dict[str, Any]:
    """Trim `settings.original`, write it to `settings.output` and return its report."""
    warm_up()
    from tokengraft.flows.trim import trim

    return run_flow(trim, settings=settings)


def run_distill(settings: DistillSettings) -> dict[str, Any] | None:
    """Write the trained model and return its report. Of a launcher's processes, only the first gets one."""
    if int(os.environ.get("WORLD_SIZE") or 1) > 1:
        from tokengraft.distill.stages import distill_together

        return distill_together(settings)
    warm_up()
    from tokengraft.flows.distill import distill

    return run_flow(distill, settings=settings)
