"""The main job. From fetch onward, there is a branch for each base.

list ─► download ─► count (per shard) ─► filter ─┐                          ┌─► weights ─► distill ─► measure ─┐
                                                 ├─► train ─► replace ─► export ─► evaluate ──────► publish ◄──┘
fetch ─► classify ───────────────────────────────┘
"""

from typing import Any

from prefect import flow
from prefect.utilities.annotations import quote

from tokengraft.adapt.result import Adaptation
from tokengraft.adapt.settings import Settings
from tokengraft.flows.bases import Bases, Branch
from tokengraft.flows.corpus import Texts, list_texts, read_texts
from tokengraft.flows.naming import named_after_settings
from tokengraft.flows.session import Future, finished, session, task_runner
from tokengraft.storage.store import Store
from tokengraft.tasks.adapt import classify, evaluate, export, fetch, initialize, inspect_checkpoint, replace, train
from tokengraft.tasks.corpus import measure_sources
from tokengraft.tasks.distill import calibrate, distill_model, measure_model
from tokengraft.tasks.publish import check_output, claim_output, compare, publish


@flow(name="adapt", flow_run_name=named_after_settings, persist_result=False, task_runner=task_runner())
def adapt(settings: Settings) -> dict[str, Any]:
    """Learn pieces from a corpus, and put them in the ids of scripts that the base does not need."""
    bases = Bases(settings)
    protected = [*settings.original, *filter(None, [settings.checkpoint])]
    with session(settings) as run:
        store = run.store
        check_output(settings.output, protected, settings.distill)
        for branch in bases.alive:
            if bases.several:
                branch.submit(check_output, branch.output, protected, settings.distill)
            fetch_base(store, settings, branch)
            branch.submit(classify, store, branch[fetch], settings.goal(), settings.gguf)
        bases.wait()  # so that a bad base costs no pass over the corpus

        listed = list_texts(store, settings)
        texts = read_texts(run, settings, listed, evaluate=settings.evaluate)
        if bases.several:
            claim_output(settings.output)
        for branch in bases.alive:
            result = adapt_base(store, settings, branch, listed, texts)
            branch.submit(publish, store, branch.name, branch.output, result, protected)
        bases.wait()

        reports = [branch[publish].result() for branch in bases.alive]
        if not bases.several:
            return finished(run, reports[0])
        bases.post_comparison(reports)
        outcome = compare(settings.output, reports, bases.failures) | {"output": settings.output, "stages": run.stages}
        bases.raise_failures(outcome)
        return finished(run, outcome, reports)


def fetch_base(store: Store, settings: Settings, branch: Branch) -> None:
    branch.submit(fetch, store, branch.location, branch.name, settings.config_values)
    if settings.weights:
        needs = settings.calibrate, settings.distill, settings.max_model_loss is not None
        branch.submit(inspect_checkpoint, settings.checkpoint or branch.location, branch.name, *needs)


def adapt_base(
    store: Store, settings: Settings, branch: Branch, listed: Texts, texts: Texts, previous: Future = None
) -> Adaptation:
    """Submit one base's stages. `previous` is the last version's tokenizer, whose surviving pieces keep their ids."""
    goal, submit = settings.goal(), branch.submit
    learnt = submit(
        train, store, branch[fetch], texts.corpus, goal, texts.keep, texts.terms, wait_for=[branch[classify]]
    )
    # These are finished, and lead to `train`. Quoted, they add no edges that would only cross the graph.
    base, classified, listing, corpus = map(_quoted, (branch[fetch], branch[classify], listed.corpus, texts.corpus))
    replaced = submit(replace, store, base, learnt, goal, texts.keep, previous, texts.tokens)
    exported = submit(export, store, base, replaced, settings.gguf, previous)
    evaluation = submit(evaluate, store, base, learnt, exported, corpus, texts.tests, texts.keep)
    gains = submit(measure_sources, store, base, replaced, texts.sources) if texts.sources else None
    weights, quality = _model(store, settings, branch, exported, texts) if settings.weights else (None, None)
    found = base, classified, replaced, exported, evaluation, weights, listing, corpus, gains, quality
    return Adaptation(settings, *found)


def _model(store: Store, settings: Settings, branch: Branch, exported: Future, texts: Texts) -> tuple[Future, Future]:
    """The weights, and how they compare with the base's."""
    checkpoint, submit = branch[inspect_checkpoint], branch.submit
    weights = submit(initialize, store, checkpoint, exported)
    if settings.calibrate:
        weights = submit(
            calibrate, store, checkpoint, exported, weights, texts.model, texts.test, settings.calibrate_steps
        )
    if settings.distill:
        budget = settings.distill_tokens, settings.rows_only
        weights = submit(distill_model, store, checkpoint, exported, weights, texts.model, *budget)
    if not settings.measure_model:
        return weights, None
    return weights, submit(measure_model, store, checkpoint, exported, weights, texts.model)


def _quoted(future: Future) -> Future:
    return quote(future.result())
