"""Training a tokenizer from scratch.

list ─► download ─► hold out (to evaluate) ─► filter (if the recipe asks) ─► train ─► evaluate ─► publish
"""

from pathlib import PurePosixPath
from typing import Any

from prefect import flow

from tokengraft.flows.corpus import download_text, hold_out_lines, list_text
from tokengraft.flows.session import Future, finished, last_result, named_after_settings, session
from tokengraft.scratch import stages
from tokengraft.scratch.recipe_file import recipe_for
from tokengraft.scratch.report import Build
from tokengraft.scratch.settings import BuildSettings
from tokengraft.tasks.caching import cached, uncached
from tokengraft.tasks.publish import check_output, publish

read_recipe = uncached(recipe_for, "read recipe")
filter_text = cached(stages.filter_text, "filter")
train_by_recipe = cached(stages.train_by_recipe, "train", version=3)
evaluate_built = cached(stages.evaluate_built, "evaluate")


@flow(name="build", flow_run_name=named_after_settings, persist_result=False)
def build(settings: BuildSettings) -> dict[str, Any]:
    """Train a tokenizer from scratch, by a recipe."""
    with session(settings) as run:
        store, recipe = run.store, read_recipe(settings)
        check_output(settings.output)
        files, test_files = (
            list_text(store, one, settings.reading) for one in (settings.training_data, settings.test_text)
        )
        text: Future = download_text.submit(store, files)
        test: Future = test_files and download_text.submit(store, test_files)
        last_result(test_files, test, files, text)

        least = recipe.min_character_count
        held_out: Future = hold_out_lines.submit(store, text) if settings.evaluate and not test else None
        filtered: Future = filter_text.submit(store, text, held_out, least) if least else None
        built: Future = train_by_recipe.submit(store, recipe, text, held_out, filtered)
        metrics: Future = evaluate_built.submit(store, built, test or held_out) if settings.evaluate else None
        result = Build(settings, recipe, text, filtered, built, metrics)
        published = publish.submit(store, PurePosixPath(settings.recipe).stem, settings.output, result)
        return finished(run, last_result(held_out, filtered, built, metrics, published))
