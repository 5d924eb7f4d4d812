"""Training a tokenizer from scratch.

download ─► count (to hold lines out) ─► filter (if the recipe asks) ─► train ─► evaluate ─► publish
"""

from pathlib import PurePosixPath
from typing import Any

from prefect import flow

from tokengraft.flows.naming import named_after_settings
from tokengraft.flows.session import session
from tokengraft.output.publish import check_output
from tokengraft.scratch.recipe_file import recipe_for
from tokengraft.scratch.settings import BuildSettings
from tokengraft.settings.corpus import CountOptions
from tokengraft.stages.libraries import library_versions
from tokengraft.tasks.build import filter_text, train_by_recipe
from tokengraft.tasks.caching import patiently
from tokengraft.tasks.corpus import corpus_stages, download_text
from tokengraft.tasks.evaluate import evaluate_files
from tokengraft.tasks.publish import publish


@flow(name="build", flow_run_name=named_after_settings)
def build(settings: BuildSettings) -> dict[str, Any]:
    """Train a tokenizer from scratch, by a recipe."""
    with session(settings) as run:
        recipe, reading = patiently(lambda: recipe_for(settings)), settings.reading
        patiently(lambda: check_output(settings.output))
        test = download_text(settings.test_text, reading) if settings.test_text else None
        text = download_text(settings.training_data, reading)
        held_out = characters = summary = evaluation = None
        if settings.evaluate and not test:
            corpus = corpus_stages(settings.training_data, reading, CountOptions(), hold_out=True, sample=False)
            held_out = corpus.held_out
        if recipe.min_character_count:
            filtered = filter_text(text, held_out, recipe.min_character_count)
            characters, summary = filtered.characters, filtered.model_dump(exclude={"characters"})
        built = train_by_recipe(recipe, text, held_out, characters)
        if measured := test or held_out:
            after = evaluate_files(built.files, measured).model_dump()
            evaluation = {"after": after, "text": "test text" if test else "held-out text"}
        report = {
            "kind": "build",
            "name": PurePosixPath(settings.recipe).stem,
            "settings": settings.model_dump(mode="json"),
            "recipe": recipe.model_dump(),
            "libraries": library_versions(),
            "digests": {"corpus": text.digest},
            "corpus": summary,
            "vocabulary_size": built.vocabulary_size,
            "scripts": {"after": built.scripts},
            "notes": built.notes,
            "evaluation": evaluation,
        }
        return publish(settings.output, built.files, report) | {"stages": run.stages}
