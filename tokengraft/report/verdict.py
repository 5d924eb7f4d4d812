"""What every view of a run opens with: its gain, its worst cost and the next step. Each job words its own."""

import shlex
from collections.abc import Callable
from dataclasses import dataclass
from importlib import import_module
from types import ModuleType
from typing import NamedTuple

from tokengraft.jobs import package_of
from tokengraft.metrics.models import RARE_BELOW, Quality
from tokengraft.report.models import Report
from tokengraft.report.plots import Plot
from tokengraft.report.tables import Table, legible, percent
from tokengraft.settings.corpus import ReadOptions

_MOST_SOURCES = 3  # a longer list would push all else off the screen
_UNMEASURED = "The model's loss was not measured"


class NextStep(NamedTuple):
    text: str
    command: str


def command(*words: str) -> str:
    return shlex.join(["tokenizer", *words])


def history_of(report: Report) -> str:
    """Where a retraining keeps its versions."""
    output = report.settings.get("output", "OUTPUT").rstrip("/")
    return f"{output}/{report.name}" if len(report.settings.get("original", [])) > 1 else output


def result_of(report: Report) -> str:
    if report.version:
        return f"{history_of(report)}/versions/{report.version['number']}"
    return report.output or "RESULT"


def base_of(report: Report) -> str:
    return report.weights.checkpoint if report.weights else report.base or "BASE"


def source_flags(report: Report, key: str) -> list[str]:
    """The run's own sources, with the options that it read them by."""
    given = report.settings.get(key) or []
    words = [f"--{key.replace('_', '-')}", *(given if 0 < len(given) <= _MOST_SOURCES else ["DATA"])]
    for name, value in report.settings.get("reading", {}).items():
        if value != getattr(ReadOptions(), name, value):
            words += [f"--{name.replace('_', '-')}", value]
    return words


def own_text_command(report: Report, *options: str) -> str:
    return command("evaluate", "--tokenizer", base_of(report), result_of(report), "--test-text", "FILE", *options)


class Verdict(NamedTuple):
    """Plain sentences, which may hold users' text."""

    gain: str
    cost: str
    next_step: str
    command: str  # of the next step. Words in capitals are for the user to fill in
    warning: str

    def labelled(self) -> dict[str, str]:
        said = {"Gain": self.gain, "Cost": self.cost, "Warning": self.warning, "Next": self.next_step}
        return {label: text for label, text in said.items() if text}

    def lines(self) -> list[str]:
        return [*(f"{label}: {text}" for label, text in self.labelled().items()), f"    {self.command}"]


def roughly(share: float) -> str:
    return f"{share:,.0%}" if 0.095 <= share < 0.995 or share > 1 else percent(share).replace("<", "under ")


def token_change(before: float, after: float) -> str:
    if before == after:
        return "as many tokens as before"
    return f"{roughly(abs(after / before - 1))} {'fewer' if after < before else 'more'} tokens"


def _than_base(change: float) -> str:
    return f"{roughly(abs(change))} {'worse' if change > 0 else 'better'}" if change else "no worse"


def _measured_loss(quality: Quality) -> str:
    scores = quality.scores
    if plain := scores.get("plain"):
        english = f", and {_than_base(scores['english'].change)} on English" if "english" in scores else ""
        return f"In bits per byte, the model is {_than_base(plain.change)} than its base on {quality.text}{english}."
    cosine = f"a mean cosine of {scores['cosine'].result:.3f} to the base's"
    if found := scores.get("retrieval"):
        return f"The model's retrieval goes from {found.base:.1%} to {found.result:.1%}, and its vectors have {cosine}."
    return f"On {quality.text}, the model's vectors have {cosine}."


def cost_to_the_model(report: Report) -> str:
    quality = report.quality
    if quality and quality.has_target():
        return _measured_loss(quality)
    if report.weights and (bits := report.weights.bits_per_byte):
        return f"In bits per byte, the model is {_than_base(bits['after'] / bits['base'] - 1)} than its base."
    return f"{_UNMEASURED} on the target language." if quality and quality.measured else f"{_UNMEASURED}."


def _warning(report: Report) -> str:
    pieces, quality, said = report.pieces, report.quality, []
    if pieces.rare > pieces.new / 2:
        said.append(
            f"{pieces.rare:,} of the {pieces.new:,} new pieces occur under {RARE_BELOW} times, too seldom to be "
            "trained. Give more text, or a smaller --vocab-size."
        )
    if quality and (broken := quality.broken_samples()):
        said.append(f"The model's text is broken in {broken} of {len(quality.generated)} samples.")
    return " ".join(said)


Sections = dict[str, list[Table | Plot | None]]


@dataclass(frozen=True)
class JobPart:
    """What a job's `report.py` gives as `PART`. A `report.html` beside it takes the place of the page's fertility."""

    headline: Callable[[Report], str]
    gain_and_cost: Callable[[Report], tuple[str, str]]
    next_step: Callable[[Report], NextStep]
    findings: Callable[[Report], list[str]] = lambda _: []
    sections: Callable[[Report], Sections] = lambda _: {}  # of the summary in Prefect's UI


def job_module(report: Report) -> ModuleType:
    return import_module(f"tokengraft.{package_of(report.kind)}.report")


def job_part(report: Report) -> JobPart:
    return job_module(report).PART


def verdict(report: Report) -> Verdict:
    part = job_part(report)
    return Verdict(*map(legible, (*part.gain_and_cost(report), *part.next_step(report), _warning(report))))
