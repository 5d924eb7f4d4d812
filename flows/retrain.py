"""Retraining: a new version whenever the corpus, the base or the settings have changed, and no work otherwise."""

from dataclasses import dataclass
from typing import Any

from prefect import flow, get_run_logger

from tokengraft.errors import TokengraftError
from tokengraft.flows.adapt import Base, Inputs, adapt_base, inspect_base, prepare
from tokengraft.flows.bases import Bases
from tokengraft.flows.naming import named_after_settings
from tokengraft.flows.session import session
from tokengraft.output.history import History
from tokengraft.output.history_log import Version
from tokengraft.output.pruning import pin
from tokengraft.settings import Settings
from tokengraft.storage.store import Artifact
from tokengraft.tasks.artifacts import post_comparison
from tokengraft.tasks.caching import current_run, patiently
from tokengraft.tasks.evaluate import evaluate_files
from tokengraft.tasks.fetch import fetch_base
from tokengraft.tasks.publish import publish
from tokengraft.tasks.versions import (
    digest_inputs,
    fetch_latest,
    fingerprint_texts,
    fingerprint_weights,
    open_history,
    tokenizer_only,
)


@dataclass
class Tick:
    """One base's part of a run."""

    history: History
    fingerprint: str
    weights: str | None
    base: Base | None = None  # where something has changed
    report: dict[str, Any] | None = None  # where this run wrote a version


@flow(name="retrain", flow_run_name=named_after_settings, persist_result=False)
def retrain(settings: Settings) -> dict[str, Any]:
    """Write a new version of an adapted tokenizer if its corpus, base or settings changed."""
    bases, done = Bases(settings), dict[str, Tick]()

    def look(location: str, output: str) -> Tick:
        return done.get(location) or _look(settings, texts, location, output)

    def work(location: str, _output: str) -> None:
        tick = ticks[location]
        if location not in done and (not tick.base or _advance(settings, inputs, tick, bases.names[location])):
            done[location] = tick

    with session(settings) as run:
        # A base whose history another run adds to meanwhile goes round again, and mostly finds nothing left to do.
        while len(done) + len(bases.failures) < len(bases.names):
            texts = fingerprint_texts(settings)
            ticks = bases.each(look)
            if any(tick.base for tick in ticks.values()):
                inputs = prepare(settings, True)
            bases.each(work)
        reports = [tick.report for tick in done.values() if tick.report]
        if bases.several and (reports or bases.failures):
            post_comparison(reports, bases.failures)
        outcomes = [_outcome(base, done[base]) for base in bases.names if base in done]
        outcome = {"bases": outcomes, "failures": bases.failures, "stages": run.stages}
        bases.raise_failures(outcome)
        return outcome


def _look(settings: Settings, texts: list[str | None], location: str, output: str) -> Tick:
    history = open_history(output)
    weights = fingerprint_weights(settings.checkpoint or location) if settings.weights else None
    tick = Tick(history, digest_inputs(settings, texts, fetch_base(location), weights), weights)
    if not history.entries or history.entries[-1].fingerprint != tick.fingerprint:
        tick.base = inspect_base(settings, location)
    return tick


def _advance(settings: Settings, inputs: Inputs, tick: Tick, name: str) -> bool:
    """Bring one history up to date. False if another run added to it first."""
    assert tick.base and inputs.test
    run, history = current_run(), tick.history
    content = digest_inputs(settings, inputs, tick.base.files, tick.weights)
    if history.entries and history.entries[-1].content == content:
        patiently(lambda: pin(run.store, history.location, run.used.copy()))
        return patiently(lambda: history.note(tick.fingerprint))
    previous = fetch_latest(history)
    result = adapt_base(settings, inputs, tick.base, previous)
    changed = result.report["changed_ids"]
    version = history.propose(
        fertility=_fertility(result.files, inputs.test),
        previous_fertility=_fertility(previous, inputs.test) if previous else None,
        changed_ids=None if changed is None else len(changed),
    )
    report = result.report | {"name": name, "version": version.model_dump(exclude={"created", "files"})}
    report["notes"] = [version.describe(), *report["notes"]]
    draft = history.new_draft()
    try:
        published = publish(draft, result.files, report, shown=history.folder(version))
    except TokengraftError:
        if patiently(history.is_current):
            raise
        return False  # the other run has cleared this draft away
    patiently(lambda: pin(run.store, history.location, run.used.copy()))
    if not patiently(lambda: history.add(version, draft, tick.fingerprint, content)):
        return False
    patiently(history.settle)
    tick.report = published
    return True


def _fertility(files: dict[str, Artifact], text: Artifact) -> float:
    return evaluate_files({name: files[name] for name in tokenizer_only(files)}, text).fertility


def _outcome(base: str, tick: Tick) -> dict[str, Any]:
    history = tick.history
    latest = history.entries[-1].latest
    written: Version | None = history.versions[tick.report["version"]["number"] - 1] if tick.report else None
    message = written.describe() if written else f"Nothing changed. Version {latest} is the latest."
    get_run_logger().info("%s: %s", history.location, message)
    version = written and written.number
    return {"base": base, "output": history.location, "version": version, "latest": latest, "message": message}
