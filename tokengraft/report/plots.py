"""The report's plots, as SVG. They hold no style sheet, and their ink is the surrounding text's colour."""

import math
from collections.abc import Callable, Sequence
from itertools import cycle
from typing import NamedTuple

from markupsafe import Markup

from tokengraft.metrics.models import EVICTED, Checked, Metrics
from tokengraft.report import tables
from tokengraft.report.models import Report
from tokengraft.report.tables import evaluation_of, leading, leads_with_unknown, percent, script_counts, tokens_changed

WIDTH = 400
BEFORE, AFTER, LOSS = "#98a2b3", "#2f81f7", "#e8710a"
_COLOURS = (AFTER, LOSS, "#1a9f6b", "#b45fd6", "#e12d5a", "#12a5b8", "#b39500", BEFORE)
LETTER = 6.6  # about the width of one, at the plots' font size
_MOST_SCRIPTS = 6
_COSTS_REACH = 0.1  # so that half a per cent does not fill the plot


class Plot(NamedTuple):
    title: str
    height: int
    marks: Markup
    width: int = WIDTH


class Bar(NamedTuple):
    value: float
    text: str
    colour: str


class Series(NamedTuple):
    name: str
    figures: str
    points: Sequence[tuple[int, float]]


def shortened(name: str, letters: int) -> str:
    """Without its middle, since names often differ only at the end."""
    half = (letters - 1) // 2
    return name if len(name) <= letters else f"{name[:half]}…{name[-half:]}"


def tag(name: str, content: str = "", **attributes: str | float) -> Markup:
    pairs = ((key.replace("_", "-"), round(v, 1) if isinstance(v, float) else v) for key, v in attributes.items())
    written = Markup().join(Markup(' {}="{}"').format(*pair) for pair in pairs)
    return Markup("<{0}{1}>{2}</{0}>").format(name, written, content)


def text(content: str, x: float, y: float, anchor: str = "start") -> Markup:
    return tag("text", content, x=x, y=y, text_anchor=anchor)


def rule(x1: float, y1: float, x2: float, y2: float) -> Markup:
    return tag("line", x1=x1, y1=y1, x2=x2, y2=y2, stroke="currentColor", opacity=0.3)


def bars(
    title: str,
    groups: Sequence[tuple[str, Sequence[Bar]]],
    thickness: int = 14,
    gap: int = 8,
    reach: float = 0,
) -> Plot:
    """Horizontal bars from zero, one group to a label. The scale goes at least as far as `reach`."""
    values = [0, reach, *(bar.value for _, group in groups for bar in group)]
    groups = [(shortened(label, 23), group) for label, group in groups]
    left = 16 + LETTER * max(len(label) for label, _ in groups)
    right = 16 + LETTER * max(len(bar.text) for _, group in groups for bar in group)
    scale = (WIDTH - left - right) / (max(values) - min(values) or 1)
    zero, marks, y = left - min(values) * scale, [], 4
    for label, group in groups:
        marks.append(text(label, left - 8, y + len(group) * thickness / 2 + 4, "end"))
        for value, figure, colour in group:
            x, length = zero + min(value, 0) * scale, abs(value) * scale
            marks.append(tag("rect", x=x, y=y, width=length, height=thickness - 1, fill=colour))
            marks.append(text(figure, x + length + 5, y + thickness / 2 + 4))
            y += thickness
        y += gap
    return Plot(title, y, Markup().join([*marks, rule(zero, 0, zero, y - gap + 4)]))


def curve(title: str, axis: str, points: Sequence[tuple[int, float, str]]) -> Plot:
    """Points at even steps, each with its place on the axis, its value and its label. The first is the base's."""
    left, top, bottom = 28, 22, 150
    step, tallest = (WIDTH - 2 * left) / (len(points) - 1), max(value for _, value, _ in points)
    placed = [(left + n * step, bottom - (bottom - top) * value / tallest) for n, (_, value, _) in enumerate(points)]
    line = " ".join(f"{x:.1f},{y:.1f}" for x, y in placed)
    marks = [
        rule(0, bottom, WIDTH, bottom),
        tag("polyline", points=line, fill="none", stroke=AFTER, stroke_width=2),
        text(axis, WIDTH / 2, bottom + 36, "middle"),
    ]
    for n, ((count, _, label), (x, y)) in enumerate(zip(points, placed, strict=True)):
        marks.append(tag("circle", cx=x, cy=y, r=4, fill=AFTER if n else BEFORE))
        marks.append(text(label, x + 6, y - 9, "middle") + text(f"{count:,}", x, bottom + 17, "middle"))
    return Plot(title, bottom + 42, Markup().join(marks))


def line(title: str, axis: str, points: Sequence[tuple[int, float]]) -> Plot:
    """Values against a count that starts at zero. The scale spans the values alone, and both ends are labelled."""
    left, right, top, bottom = 52, WIDTH - 12, 12, 150
    end, values = points[-1][0], [value for _, value in points]
    low, high = min(values), max(values)
    placed = [
        (left + (right - left) * count / end, bottom - 10 - (bottom - 10 - top) * (value - low) / (high - low or 1))
        for count, value in points
    ]
    path = " ".join(f"{x:.1f},{y:.1f}" for x, y in placed)
    marks = [
        rule(left, bottom, right, bottom),
        tag("polyline", points=path, fill="none", stroke=AFTER, stroke_width=2),
        *(tag("circle", cx=x, cy=y, r=3, fill=AFTER) for x, y in placed),
        text(f"{high:.4g}", left - 8, top + 4, "end") + text(f"{low:.4g}", left - 8, bottom - 6, "end"),
        text("0", left, bottom + 17, "middle") + text(f"{end:,}", right, bottom + 17, "end"),
        text(axis, (left + right) / 2, bottom + 17, "middle"),
    ]
    return Plot(title, bottom + 24, Markup().join(marks))


def curves(title: str, axis: str, series: Sequence[Series]) -> Plot:
    """Values against counts on a logarithmic axis, with a key underneath."""
    left, right, top, bottom = 40, WIDTH - 30, 12, 190
    counts, values = zip(*(point for one in series for point in one.points), strict=True)
    first, span = math.log(min(counts)), math.log(max(counts) / min(counts))
    low, high = math.floor(min(values)), math.floor(max(values)) + 1

    def placed(count: float, value: float) -> tuple[float, float]:
        x = left + (right - left) * (math.log(count) - first) / (span or 1)
        return x, bottom - (bottom - top) * (value - low) / (high - low)

    marks = [text(axis, (left + right) / 2, bottom + 35, "middle")]
    for step in range(5):
        count, value = math.exp(first + span * step / 4), low + (high - low) * step / 4
        x, y = placed(count, value)
        marks += [rule(left, y, right, y), text(f"{value:.4g}", left - 6, y + 4, "end")]
        marks.append(text(f"{count:,.0f}", x, bottom + 17, "middle"))
    y = bottom + 42
    for one, colour in zip(series, cycle(_COLOURS)):
        points, y = [placed(*point) for point in one.points], y + 17
        path = " ".join(f"{x:.1f},{y:.1f}" for x, y in points)
        marks.append(tag("polyline", points=path, fill="none", stroke=colour, stroke_width=2))
        marks += [tag("circle", cx=cx, cy=cy, r=3, fill=colour) for cx, cy in points]
        marks.append(tag("rect", y=y - 9, width=10, height=10, fill=colour))
        marks += [text(shortened(one.name, 35), 16, y), text(one.figures, WIDTH, y, "end")]
    return Plot(title, int(y) + 8, Markup().join(marks))


def svg(plot: Plot) -> Markup:
    return tag(
        "svg",
        plot.marks,
        xmlns="http://www.w3.org/2000/svg",
        viewBox=f"0 0 {plot.width} {plot.height}",
        width=plot.width,
        role="img",
        aria_label=plot.title,
        fill="currentColor",
        font_family="sans-serif",
        font_size=12,
    )


def image(plot: Plot) -> str:
    """Titled and on white, so that it can stand alone."""
    margin = 16
    title = tag("text", plot.title, y=-12, font_size=14, font_weight="bold")
    placed = tag("g", title + plot.marks, transform=f"translate({margin} {3 * margin})")
    paper = tag("rect", width="100%", height="100%", fill="white")
    return str(svg(Plot(plot.title, plot.height + 4 * margin, paper + placed, plot.width + 2 * margin)))


def curve_plot(measure: str, curve: Sequence[Checked]) -> Plot | None:
    points = [(one.tokens, one.held_out) for one in curve]
    return line(f"Held-out {measure}", "tokens trained on", points) if len(points) > 1 else None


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
            groups.append((tables.label(cost), [Bar(cost.after / cost.before - 1, tokens_changed(cost), colour)]))
    return bars("Change in tokens, by language", groups, gap=3, reach=_COSTS_REACH) if groups else None


def _training(report: Report) -> Plot | None:
    summary = report.weights.distillation if report.weights else None
    return curve_plot(summary.measure, summary.curve) if summary else None


def plots(report: Report) -> dict[str, Plot]:
    """Those that the run has figures for."""
    drawers = {"fertility": _fertility, "curve": _curve, "scripts": _scripts, "costs": _costs, "training": _training}
    return {name: plot for name, draw in drawers.items() if (plot := draw(report))}
