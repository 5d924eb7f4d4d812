"""Several bases side by side: what each gains and costs, their budget curves, and the page that shows them."""

from collections.abc import Mapping, Sequence
from typing import Any

from tokengraft.adapt.report import worst_cost
from tokengraft.metrics.tokens import UNREADABLE
from tokengraft.output.local_paths import without_paths
from tokengraft.output.publish import publish_folder
from tokengraft.report import plots, tables
from tokengraft.report.models import Report
from tokengraft.report.page import render_template
from tokengraft.report.summary import PAGE
from tokengraft.report.tables import Table, change, evaluation_of, leading, percent, targets_of, text_name
from tokengraft.report.verdict import verdict

_COLUMNS = ["Base", "Text", "Unknown text", "Fertility", "Worst cost", "Model's loss", "New pieces", "Ids"]


def _costs(report: Report) -> dict[str, str]:
    cost, quality = worst_cost(report), report.quality
    cells = {"Worst cost": f"{tables.label(cost)} {change(cost.before, cost.after)}" if cost else "none seen"}
    if quality and quality.has_target():
        cells["Model's loss"] = change(1, 1 + max(quality.losses().values()))
    elif report.weights:
        cells["Model's loss"] = "not measured"
    return cells


def table(reports: Sequence[Report], failures: Mapping[str, str]) -> Table:
    """A row for each base, those that failed included, and one more for each further text."""
    rows, names = [], {text_name(report, part) for report in reports for part in targets_of(report)}
    for report in reports:
        gains = [tables.change_cells(part) for part in targets_of(report)]
        if len(names) > 1:
            for gain, part in zip(gains, targets_of(report), strict=True):
                gain["Text"] = text_name(report, part)
        first, *others = gains or [{"Fertility": "not measured"}]
        sizes = {"New pieces": f"{report.pieces.new:,}", "Ids": f"{report.vocabulary_size:,}"}
        rows += [{"Base": report.name} | first | _costs(report) | sizes, *others]
    return tables.with_columns(_COLUMNS, rows + [{"Base": name, "Fertility": "failed"} for name in failures])


def plot(reports: Sequence[Report]) -> plots.Plot | None:
    """Without the budgets that leave text unknown, where fertility would look low."""
    series, names = [], {text_name(report, leading(report)) for report in reports}
    for report in reports:
        curve = evaluation_of(report).curve
        points = [(one.slots, one.fertility) for one in curve[1:] if (one.unknown_character_rate or 0) < UNREADABLE]
        if not points or not points[0][0]:
            continue
        unknown = curve[0].unknown_character_rate or 0
        start = f"{percent(unknown)} unknown" if unknown >= UNREADABLE else f"{curve[0].fertility:.2f}"
        text = f", on {text_name(report, leading(report))}" if len(names) > 1 else ""
        series.append(plots.Series(f"{report.name}{text}", f"{start} -> {points[-1][1]:.2f}", points))
    return plots.curves("Tokens a word against new pieces", "new pieces", series) if series else None


def render_comparison(reports: Sequence[Report], failures: Mapping[str, str]) -> bytes:
    shown = {"comparison": table(reports, failures), "plot": plot(reports), "failures": failures}
    return render_template(
        "adapt/comparison.html", verdicts={report.name: verdict(report) for report in reports}, **shown
    )


def publish_comparison(output: str, reports: list[dict[str, Any]], failures: dict[str, str]) -> dict[str, Any]:
    """Write the report that sets several bases side by side."""
    document = {"kind": "comparison", "bases": reports, "failures": failures}
    stored = without_paths(document)
    page = render_comparison([Report(**report) for report in stored["bases"]], stored["failures"])
    written, _, notes = publish_folder(output, {PAGE: page}, stored)
    if notes and reports:  # the terminal shows only the bases' notes
        document["bases"] = [*reports[:-1], reports[-1] | {"notes": [*reports[-1]["notes"], *notes]}]
    return written | document
