"""What a build's stages found, as its files and its report, and that report's wording."""

from dataclasses import dataclass
from pathlib import PurePosixPath

from tokengraft.metrics.models import Evaluation, Metrics
from tokengraft.report.models import Report, Scripts
from tokengraft.report.tables import evaluation_of, percent
from tokengraft.report.verdict import JobPart, NextStep, command, result_of
from tokengraft.scratch.recipe import Recipe
from tokengraft.scratch.settings import BuildSettings
from tokengraft.scratch.stages import Built, Filtered
from tokengraft.storage.store import Artifact, Artifacts, library_versions


@dataclass
class Build:
    """What the stages of a build found."""

    settings: BuildSettings
    recipe: Recipe
    text: Artifact
    filtered: Filtered | None
    built: Built
    metrics: Metrics | None

    def files(self) -> Artifacts:
        return self.built.files

    def report(self) -> Report:
        text = "test text" if self.settings.test_text else "held-out text"
        return Report(
            kind="build",
            name=PurePosixPath(self.settings.recipe).stem,
            settings=self.settings.model_dump(mode="json"),
            recipe=self.recipe.model_dump(mode="json"),
            libraries=library_versions(),
            digests={"corpus": self.text.digest},
            corpus=self.filtered.summary if self.filtered else None,
            vocabulary_size=self.built.vocabulary_size,
            scripts=Scripts(after=self.built.scripts),
            notes=self.built.notes,
            samples=self.built.samples,
            evaluation=Evaluation(after=self.metrics, text=text) if self.metrics else None,
        )


def _gain_and_cost(report: Report) -> tuple[str, str]:
    evaluation, cost = evaluation_of(report), "No trained model knows its ids."
    gain = f"A new tokenizer of {report.vocabulary_size:,} pieces."
    if not (measured := evaluation.after):
        return f"{gain} Its tokens a word were not measured.", cost
    text = evaluation.text or "test text"
    if len(report.settings.get("test_text") or report.settings.get("training_data", [])) <= 1:
        gain += f" The {text} needs {measured.fertility:.2f} tokens a word."
    if measured.unknown_share:
        cost = f"It cannot read {percent(measured.unknown_share)} of the {text}. {cost}"
    return gain, cost


def _headline(report: Report) -> str:
    return f"Built a tokenizer of {report.vocabulary_size:,} pieces."


def _next_step(report: Report) -> NextStep:
    compare = command("evaluate", "--tokenizer", "OTHER", result_of(report), "--test-text", "FILE")
    return NextStep("Before you train a model on it, compare it with another tokenizer.", compare)


PART = JobPart(_headline, _gain_and_cost, _next_step)
