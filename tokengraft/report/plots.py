"""The report's plots."""

from collections.abc import Callable

from tokengraft.metrics.models import EVICTED, Metrics
from tokengraft.report import quality
from tokengraft.report.drawing import AFTER, BEFORE, LOSS, Bar, Plot, bars, curve
from tokengraft.report.models import Report
from tokengraft.report.tables import (
    evaluation_of,
    label,
    leading,
    leads_with_unknown,
    percent,
    script_counts,
    tokens_changed,
)

_MOST_SCRIPTS = 6
_COSTS_REACH = 0.1  # so that half a per cent does not fill the plot


def _fertility(report: Report) -> Plot | None:
    evaluation = leading(report)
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
    """A bar for each estimate. What a promise keeps needs none, and unknown tokens give none."""
    groups = []
    for cost in evaluation_of(report).costs:
        colour = BEFORE if cost.text == EVICTED else LOSS if cost.after > cost.before else AFTER
        if not cost.guaranteed and not cost.was_unreadable:
            groups.append((label(cost), [Bar(cost.after / cost.before - 1, tokens_changed(cost), colour)]))
    return bars("Change in tokens, by language", groups, gap=3, reach=_COSTS_REACH) if groups else None


def _training(report: Report) -> Plot | None:
    summary = report.weights.distillation if report.weights else None
    return quality.curve_plot(summary.measure, summary.curve) if summary else None


def plots(report: Report) -> dict[str, Plot]:
    """Those that the run has figures for."""
    drawers = {"fertility": _fertility, "curve": _curve, "scripts": _scripts, "costs": _costs, "training": _training}
    return {name: plot for name, draw in drawers.items() if (plot := draw(report))}
