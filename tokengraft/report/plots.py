"""The report's plots."""

import textwrap
from collections.abc import Callable

from markupsafe import Markup

from tokengraft.measure.costs import EVICTED
from tokengraft.measure.models import Metrics
from tokengraft.report import quality, trim
from tokengraft.report.drawing import AFTER, BEFORE, LETTER, LOSS, Bar, Plot, bars, curve, text
from tokengraft.report.models import Report
from tokengraft.report.tables import (
    evaluation_of,
    label,
    leads_with_unknown,
    percent,
    script_counts,
    size,
    tokens_changed,
)

_MOST_SCRIPTS = 6
_COSTS_WIDTH = 720
_COSTS_REACH = 0.1  # so that half a per cent does not fill the plot


def _fertility(report: Report) -> Plot | None:
    evaluation = evaluation_of(report)
    if not evaluation.before or not evaluation.after:
        return None
    sides = ("Before", evaluation.before, BEFORE), ("After", evaluation.after, AFTER)

    def compared(title: str, value: Callable[[Metrics], float], shown: Callable[[float], str]) -> Plot:
        return bars(title, [(side, [Bar(value(one), shown(value(one)), colour)]) for side, one, colour in sides], 30)

    if leads_with_unknown(evaluation):
        return compared("Text that becomes unknown tokens", lambda one: one.unknown_share, percent)
    return compared("Fertility: tokens a word", lambda one: one.fertility, "{:.3f}".format)


def _curve(report: Report) -> Plot | None:
    points = evaluation_of(report).curve
    if any(point.unknown_character_rate for point in points):
        shares = [(point.slots, point.unknown_character_rate or 0) for point in points]
        return curve("Unknown text against slots", "slots used", [(n, share, percent(share)) for n, share in shares])
    values = [(point.slots, point.fertility, f"{point.fertility:.2f}") for point in points]
    return curve("Fertility against slots", "slots used", values) if points else None


def _scripts(report: Report) -> Plot | None:
    groups = [
        (script, [Bar(n, f"{n:,}", colour) for n, colour in zip(row, (BEFORE, AFTER)[-len(row) :], strict=True)])
        for script, row in list(script_counts(report).items())[:_MOST_SCRIPTS]
    ]
    both = " before (grey) and after (blue)" if report.scripts.before else ""
    return bars(f"Pieces by script{both}", groups) if groups else None


def _costs(report: Report) -> Plot | None:
    """A bar for each estimate, and under them the names of the languages that need none."""
    groups, guaranteed = [], []
    for cost in evaluation_of(report).costs:
        colour = BEFORE if cost.text == EVICTED else LOSS if cost.after > cost.before else AFTER
        if cost.guaranteed:
            guaranteed.append(label(cost))
        else:
            extent = size(cost) if cost.text == EVICTED else f"{cost.lines_changed:,} of {size(cost)} changed"
            bar = Bar(cost.after / cost.before - 1, f"{tokens_changed(cost)}, {extent}", colour)
            groups.append((label(cost), [bar]))
    if not groups:
        return None
    plot = bars("Change in tokens, by language", groups, gap=3, width=_COSTS_WIDTH, reach=_COSTS_REACH)
    listed = f"No change, guaranteed: {', '.join(guaranteed)}." if guaranteed else ""
    lines = textwrap.wrap(listed, int(_COSTS_WIDTH / LETTER))
    note = Markup().join(text(line, 0, plot.height + 20 + 16 * n) for n, line in enumerate(lines))
    return plot._replace(marks=plot.marks + note, height=plot.height + 12 + 16 * len(lines))


def _training(report: Report) -> Plot | None:
    summary = report.weights.distillation if report.weights else None
    return quality.curve_plot(summary.measure, summary.curve) if summary else None


def plots(report: Report) -> dict[str, Plot]:
    """Those that the run has figures for."""
    drawers = {"fertility": _fertility, "curve": _curve, "sizes": trim.plot, "scripts": _scripts, "costs": _costs}
    drawers["training"] = _training
    return {name: plot for name, draw in drawers.items() if (plot := draw(report))}
