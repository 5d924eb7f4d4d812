"""The report's figures as tables of text, which the page, the terminal and Prefect all show."""

from typing import NamedTuple, TypeVar

from tokengraft.measure.models import Evaluation, Metrics
from tokengraft.report.models import Report

T = TypeVar("T")
METRICS = ["Fertility", "Characters per token", "Unknown", "Byte fallback", "Tokens"]


class Table(NamedTuple):
    header: list[str]
    rows: list[list[str]]


def evaluation_of(report: Report) -> Evaluation:
    return report.evaluation or Evaluation()


def percent(share: float) -> str:
    """A small share is never rounded to 0%, which would claim that nothing changed."""
    return "0%" if not share else "<0.1%" if share < 0.001 else f"{share:.1%}"


def change(before: float, after: float) -> str:
    share = after / before - 1
    return ("+" if share > 0 else "-" if share else "") + percent(abs(share))


def metric_cells(metrics: Metrics) -> list[str]:
    rates = map(percent, (metrics.unknown_rate, metrics.byte_fallback_rate))
    return [f"{metrics.fertility:.3f}", f"{metrics.characters_per_token:.2f}", *rates, f"{metrics.tokens:,}"]


def _sides(before: T | None, after: T | None) -> dict[str, T]:
    """By column title. A build has no before."""
    return {} if not after else {"Before": before, "After": after} if before else {"This tokenizer": after}


def fertility(report: Report) -> Table:
    sides = _sides(evaluation_of(report).before, evaluation_of(report).after)
    rows = zip(METRICS, *map(metric_cells, sides.values()), strict=True)
    return Table(["Measure", *sides], [list(row) for row in rows] if sides else [])


def script_counts(report: Report) -> dict[str, list[int]]:
    """Pieces by script, before and after: first the scripts that changed most, then the largest."""
    sides = _sides(report.scripts.before, report.scripts.after).values()
    counts = {script: [side.get(script, 0) for side in sides] for side in sides for script in side}
    return dict(sorted(counts.items(), key=lambda item: (min(item[1]) - max(item[1]), -max(item[1]))))


def scripts(report: Report) -> Table:
    rows = [[script, *(f"{n:,}" for n in counts)] for script, counts in script_counts(report).items()]
    return Table(["Script", *_sides(report.scripts.before, report.scripts.after)], rows)


def curve(report: Report) -> Table:
    points = evaluation_of(report).curve
    rows = [[f"{p.slots:,}", f"{p.fertility:.3f}", change(points[0].fertility, p.fertility)] for p in points]
    return Table(["Slots", "Fertility", "Tokens"], rows)


def costs(report: Report) -> Table:
    rows = [
        [
            cost.language,
            change(cost.before, cost.after),
            f"{percent(cost.lines_changed / cost.lines)} of {cost.lines:,}",
            f"{cost.before:,}",
            f"{cost.after:,}",
            cost.role,
            cost.text,
        ]
        for cost in evaluation_of(report).costs
    ]
    return Table(["Language", "Tokens", "Lines changed", "Before", "After", "Script is", "Measured on"], rows)


def bits(report: Report) -> Table:
    assert report.weights
    labels = {
        "base": "The base model, with its own tokenizer",
        "before": "New rows from their parts",
        "calibrated": "Calibrated",
        "after": "Calibrated, then trained" if report.weights.steps else "Calibrated",
    }
    measured = report.weights.bits_per_byte
    rows = [[label, f"{measured[key]:.3f}"] for key, label in labels.items() if key in measured]
    return Table(["Model", "Bits per byte"], rows)


def learnt(report: Report) -> Table:
    languages = report.learnt.languages if report.learnt else []
    rows = [[one.script, f"{one.pieces:,}", "  ".join(one.examples)] for one in languages]
    return Table(["Script", "New pieces", "Examples"], rows)


def dropped(report: Report) -> Table:
    rows = [
        [one.character, " ".join(f"U+{ord(c):04X}" for c in one.character), f"{one.count:,}", one.reason]
        for one in (report.corpus.dropped if report.corpus else [])
    ]
    return Table(["Character", "Code point", "Seen", "Reason"], rows)
