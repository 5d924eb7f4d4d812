"""The report's plots, as SVG. They hold no style sheet, and their ink is the surrounding text's colour."""

from collections.abc import Sequence
from typing import NamedTuple

from markupsafe import Markup

from tokengraft.measure.costs import SAMPLE
from tokengraft.report.models import Report
from tokengraft.report.tables import change, evaluation_of, script_counts

WIDTH = 400
_BEFORE, _AFTER, _LOSS = "#98a2b3", "#2f81f7", "#e8710a"
_MOST_ROWS = 8
_LETTER = 7  # about the width of one, at the plots' font size


class Plot(NamedTuple):
    title: str
    height: int
    marks: Markup


class _Bar(NamedTuple):
    value: float
    text: str
    colour: str


def _tag(name: str, content: str = "", **attributes: str | float) -> Markup:
    pairs = ((key.replace("_", "-"), round(v, 1) if isinstance(v, float) else v) for key, v in attributes.items())
    written = Markup().join(Markup(' {}="{}"').format(*pair) for pair in pairs)
    return Markup("<{0}{1}>{2}</{0}>").format(name, written, content)


def _text(text: str, x: float, y: float, anchor: str = "start") -> Markup:
    return _tag("text", text, x=x, y=y, text_anchor=anchor)


def _rule(x1: float, y1: float, x2: float, y2: float) -> Markup:
    return _tag("line", x1=x1, y1=y1, x2=x2, y2=y2, stroke="currentColor", opacity=0.3)


def _bars(title: str, groups: Sequence[tuple[str, Sequence[_Bar]]], thickness: int = 14) -> Plot:
    """Horizontal bars from zero, one group to a label."""
    values = [0, *(bar.value for _, bars in groups for bar in bars)]
    left = min(WIDTH // 2, 12 + _LETTER * max(len(label) for label, _ in groups))
    scale = (WIDTH - left - 64) / (max(values) - min(values) or 1)
    zero, marks, y = left - min(values) * scale, [], 4
    for label, bars in groups:
        marks.append(_text(label, left - 8, y + len(bars) * thickness / 2 + 4, "end"))
        for value, text, colour in bars:
            x, length = zero + min(value, 0) * scale, abs(value) * scale
            marks.append(_tag("rect", x=x, y=y, width=length, height=thickness - 1, fill=colour))
            marks.append(_text(text, x + length + 5, y + thickness / 2 + 4))
            y += thickness
        y += 8
    return Plot(title, y, Markup().join([*marks, _rule(zero, 0, zero, y - 4)]))


def _fertility(report: Report) -> Plot | None:
    before, after = evaluation_of(report).before, evaluation_of(report).after
    if not before or not after:
        return None
    sides = ("Before", before.fertility, _BEFORE), ("After", after.fertility, _AFTER)
    return _bars("Fertility: tokens a word", [(side, [_Bar(v, f"{v:.3f}", colour)]) for side, v, colour in sides], 30)


def _curve(report: Report) -> Plot | None:
    points = [(point.slots, point.fertility) for point in evaluation_of(report).curve]
    if not points:
        return None
    # Budgets double from one point to the next, so they stand at even steps.
    left, top, bottom = 28, 22, 150
    step, tallest = (WIDTH - 2 * left) / (len(points) - 1), max(value for _, value in points)
    placed = [(left + n * step, bottom - (bottom - top) * value / tallest) for n, (_, value) in enumerate(points)]
    line = " ".join(f"{x:.1f},{y:.1f}" for x, y in placed)
    marks = [
        _rule(0, bottom, WIDTH, bottom),
        _tag("polyline", points=line, fill="none", stroke=_AFTER, stroke_width=2),
        _text("slots used", WIDTH / 2, bottom + 36, "middle"),
    ]
    for (slots, value), (x, y) in zip(points, placed, strict=True):
        marks.append(_tag("circle", cx=x, cy=y, r=4, fill=_AFTER if slots else _BEFORE))
        marks.append(_text(f"{value:.2f}", x + 6, y - 9, "middle") + _text(f"{slots:,}", x, bottom + 17, "middle"))
    return Plot("Fertility against slots", bottom + 42, Markup().join(marks))


def _scripts(report: Report) -> Plot | None:
    groups = [
        (script, [_Bar(n, f"{n:,}", colour) for n, colour in zip(row, (_BEFORE, _AFTER)[-len(row) :], strict=True)])
        for script, row in list(script_counts(report).items())[: _MOST_ROWS - 2]
    ]
    both = " before (grey) and after (blue)" if report.scripts.before else ""
    return _bars(f"Pieces by script{both}", groups) if groups else None


def _costs(report: Report) -> Plot | None:
    costs = evaluation_of(report).costs
    groups = []
    for cost in sorted(costs, key=lambda cost: not cost.lines_changed)[:_MOST_ROWS]:
        before, after = cost.before, cost.after
        label = cost.language + ("" if cost.text == SAMPLE else f" ({cost.text})")
        groups.append((label, [_Bar(after / before - 1, change(before, after), _LOSS if after > before else _AFTER)]))
    return _bars("Change in tokens, by language", groups) if groups else None


def plots(report: Report) -> dict[str, Plot]:
    """Those that the run has figures for."""
    drawers = {"fertility": _fertility, "curve": _curve, "scripts": _scripts, "costs": _costs}
    return {name: plot for name, draw in drawers.items() if (plot := draw(report))}


def svg(plot: Plot, width: int = WIDTH) -> Markup:
    return _tag(
        "svg",
        plot.marks,
        xmlns="http://www.w3.org/2000/svg",
        viewBox=f"0 0 {width} {plot.height}",
        width=width,
        role="img",
        aria_label=plot.title,
        fill="currentColor",
        font_family="sans-serif",
        font_size=12,
    )


def sheet(drawn: Sequence[Plot]) -> str:
    """The plots two abreast, titled and on white, as one image that stands alone."""
    margin, marks, y = 24, [], 0
    for row in (drawn[start : start + 2] for start in range(0, len(drawn), 2)):
        for column, plot in enumerate(row):
            title = _tag("text", plot.title, y=-12, font_size=14, font_weight="bold")
            place = f"translate({margin + column * (WIDTH + margin)} {y + 2 * margin})"
            marks.append(_tag("g", title + plot.marks, transform=place))
        y += max(plot.height for plot in row) + 2 * margin
    paper = _tag("rect", width="100%", height="100%", fill="white")
    whole = Plot("; ".join(plot.title for plot in drawn), y + margin, paper + Markup().join(marks))
    return str(svg(whole, margin + min(2, len(drawn)) * (WIDTH + margin)))
