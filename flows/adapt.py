"""The main job.

download ─► count (per shard) ─► filter ─┐
                                         ├─► train ─► replace ─► export ─► weights ─► evaluate ─► publish
fetch base ─► classify ──────────────────┘      (from fetch base onward: once per base)
"""

from dataclasses import dataclass
from typing import Any

from prefect import flow

from tokengraft.corpus.count.prepare import CorpusRef
from tokengraft.flows.bases import Bases
from tokengraft.flows.naming import named_after_settings
from tokengraft.flows.session import session
from tokengraft.output.publish import check_output, publish_folder, read_report
from tokengraft.settings import Settings
from tokengraft.settings.corpus import ReadOptions
from tokengraft.stages.adaptation import Report, assemble_report, digest_of
from tokengraft.stages.libraries import library_versions
from tokengraft.storage.store import Artifact
from tokengraft.tasks.artifacts import post_comparison
from tokengraft.tasks.caching import patiently
from tokengraft.tasks.classify import classify
from tokengraft.tasks.corpus import corpus_stages, download_text
from tokengraft.tasks.evaluate import evaluate
from tokengraft.tasks.export import export
from tokengraft.tasks.fetch import fetch_base
from tokengraft.tasks.publish import publish
from tokengraft.tasks.replace import replace
from tokengraft.tasks.train import train
from tokengraft.tasks.weights import add_weights
from tokengraft.vocab.source import JSON, MODEL_CONFIGS
from tokengraft.weights import check_checkpoint

Files = dict[str, Artifact]


@dataclass
class Base:
    location: str
    files: Files
    description: Report


@dataclass
class Inputs:
    corpus: CorpusRef
    test: Artifact | None
    keep: Artifact | None
    terms: Artifact | None


@dataclass
class Result:
    files: Files
    report: Report


@flow(name="adapt", flow_run_name=named_after_settings, persist_result=False)
def adapt(settings: Settings) -> dict[str, Any]:
    """Learn pieces from a corpus, and put them in the ids of scripts that the base does not need."""
    bases = Bases(settings)
    protected = [*settings.original, *filter(None, [settings.checkpoint])]

    def start(location: str, output: str) -> Base:
        patiently(lambda: check_output(output, protected))
        return inspect_base(settings, location)

    def finish(location: str, output: str) -> Report:
        result = adapt_base(settings, inputs, inspected[location])
        report = result.report | {"name": bases.names[location]}
        return publish(output, result.files, report, protected)

    with session(settings) as run:
        patiently(lambda: check_output(settings.output, protected))
        inspected = bases.each(start)  # first, so that a bad base costs no pass over the corpus
        inputs = prepare(settings, settings.evaluate)
        if bases.several and not read_report(settings.output):
            publish_folder(settings.output, {}, {"kind": "comparison", "incomplete": True})
        reports = list(bases.each(finish).values())
        if not bases.several:
            return reports[0] | {"stages": run.stages}
        post_comparison(reports, bases.failures)
        comparison = {"kind": "comparison", "bases": reports, "failures": bases.failures}
        outcome = publish_folder(settings.output, {}, comparison) | {"output": settings.output, "stages": run.stages}
        bases.raise_failures(outcome)
        return outcome


def inspect_base(settings: Settings, location: str) -> Base:
    files, goal = fetch_base(location), settings.goal()
    description = classify(files, goal.replacement_languages, goal.phrases, goal.grow > 0)
    if settings.weights:
        patiently(lambda: check_checkpoint(settings.checkpoint or location, settings.calibrate))
    return Base(location, files, description)


def prepare(settings: Settings, evaluating: bool) -> Inputs:
    """The text that all bases share."""
    reading = settings.reading
    test, keep = (download_text(text, reading) if text else None for text in (settings.test_text, settings.keep_text))
    terms = (
        download_text([settings.add_pieces], ReadOptions(encoding=reading.encoding)) if settings.add_pieces else None
    )
    corpus = corpus_stages(
        settings.training_data,
        reading,
        settings.counting,
        hold_out=evaluating and not test,
        sample=settings.phrases or settings.calibrate,
        dask=settings.dask,
    )
    return Inputs(corpus, test or corpus.held_out, keep, terms)


def adapt_base(settings: Settings, inputs: Inputs, base: Base, previous: Files | None = None) -> Result:
    """One base's stages. `previous` is the last version's tokenizer, whose surviving pieces keep their ids."""
    goal, corpus, earlier = settings.goal(), inputs.corpus, previous or {}
    words = corpus.model_copy(update={"held_out": None, "sample": corpus.sample if goal.phrases else None})
    tokenizer = {name: file for name, file in base.files.items() if name not in MODEL_CONFIGS}
    trained = train(tokenizer, words, goal, inputs.keep, inputs.terms)
    adapted, replacement = replace(tokenizer, trained, goal, inputs.keep, earlier.get(base.description["file"]))
    files, exported = export(base.files, adapted, settings.gguf, earlier.get(JSON))
    weights = None
    if settings.weights:
        texts = {"calibration": corpus.sample, "test": inputs.test}
        checkpoint = settings.checkpoint or base.location
        weights = add_weights(checkpoint, files, **texts, calibrate=settings.calibrate, steps=settings.calibrate_steps)
    evaluation = evaluate(base.files, files, trained, goal.grow, inputs.test, inputs.keep)
    text = "test text" if settings.test_text else "held-out text" if inputs.test else None
    report = assemble_report(
        base.location,
        base.description,
        replacement.model_dump(),
        exported,
        settings=settings.model_dump(mode="json"),
        libraries=library_versions(),
        digests={"base": digest_of({n: a.digest for n, a in base.files.items()}), "corpus": corpus.words.digest},
        corpus=corpus.summary.model_dump(),
        changed_ids=exported["changed_ids"],
        evaluation=evaluation | {"text": text},
        weights=weights.summary if weights else None,
    )
    return Result(files | (weights.files if weights else {}), report)
