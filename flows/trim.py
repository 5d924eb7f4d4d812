"""Making a model smaller.

list ─► download ─► hold out ─┐                 ┌─► evaluate ─┐
                              ├─► count ─► trim ┼─► weigh ────┼─► publish
fetch ─► survey ──────────────┘                 └─► slice ────┘ (then measure model)
"""

from typing import Any

from prefect import flow

from tokengraft.flows.corpus import list_text
from tokengraft.flows.naming import named_after_settings
from tokengraft.flows.session import Future, finished, last_result, session
from tokengraft.settings.languages import scripts_named
from tokengraft.tasks.adapt import fetch, inspect_checkpoint
from tokengraft.tasks.corpus import download_text, split_text
from tokengraft.tasks.distill import choose_text, measure_model
from tokengraft.tasks.publish import check_output, publish
from tokengraft.tasks.trim import (
    count_pieces,
    evaluate_trimmed,
    hold_out,
    slice_weights,
    survey,
    trim_vocabulary,
    weigh,
)
from tokengraft.trim.settings import TrimSettings
from tokengraft.trim.stages import Trim
from tokengraft.vocab.names import short_name


@flow(name="trim", flow_run_name=named_after_settings, persist_result=False)
def trim(settings: TrimSettings) -> dict[str, Any]:
    """Drop the pieces that are not needed, and with them their rows of the model."""
    location, size, named = settings.original, settings.vocab_size, scripts_named(settings.keep_languages)
    name = short_name(location)
    with session(settings) as run:
        store = run.store
        check_output(settings.output, [location])
        base: Future = fetch.submit(store, location, name, settings.config_values)
        gate = settings.max_model_loss is not None
        checkpoint: Future = inspect_checkpoint.submit(location, name, False, gate=gate) if settings.weights else None
        surveyed = survey.submit(store, base, size)
        last_result(base, checkpoint, surveyed)  # so that a bad base costs no pass over the text

        listed = [list_text(store, one, settings.reading) for one in (settings.keep_text, settings.test_text)]
        texts: list[Future] = [files and download_text.submit(store, files) for files in listed]
        text, test = texts
        last_result(base, *listed, text, test)
        held_out: Future = hold_out.submit(store, text) if text and not test else None
        usage: Future = text and count_pieces.submit(store, base, text, held_out)
        trimmed: Future = trim_vocabulary.submit(store, base, named, usage, size)
        several = len(settings.test_text or settings.keep_text) > 1
        sources: Future = split_text.submit(store, listed[1] or listed[0]) if several else ()
        cost: Future = evaluate_trimmed.submit(store, base, trimmed, named, usage, size, test, held_out, sources)
        weighed: Future = weigh.submit(store, location, trimmed)
        weights: Future = checkpoint and slice_weights.submit(store, checkpoint, trimmed)
        lines: Future = None
        quality: Future = None
        if weights and settings.measure_model:
            translations = list_text(store, settings.translations, settings.reading)
            lines = choose_text.submit(store, listed[0], listed[1], translations, None, False, gate)
            last_result(translations, lines)
            quality = measure_model.submit(store, checkpoint, trimmed, weights, lines)
        result = Trim(settings, base, trimmed, cost, weighed, weights, quality)
        published = publish.submit(store, name, settings.output, result, [location])
        return finished(run, last_result(held_out, usage, trimmed, sources, cost, weighed, weights, quality, published))
