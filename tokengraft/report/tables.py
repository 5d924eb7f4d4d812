"""The report's figures as tables of text, which the page, the terminal and Prefect all show."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple, TypeVar

import regex

from tokengraft.metrics.models import EVICTED, SAMPLE, Cost, Evaluation, Metrics, Part, share_interval
from tokengraft.metrics.tokens import UNREADABLE, fertility_misleads
from tokengraft.output.local_paths import short_names
from tokengraft.report.models import Report


def legible(text: str) -> str:
    """Users' text with the characters spelled out that could steer a terminal or turn a line around."""
    return regex.sub(r"[\p{Cc}\p{Cs}\p{Bidi_Control}]", lambda found: ascii(found[0])[1:-1], text)


def counted(count: int, noun: str) -> str:
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"


T = TypeVar("T")
METRICS = ["Fertility", "Characters per token", "Unknown", "Byte fallback", "Tokens"]


class Table(NamedTuple):
    header: list[str]
    rows: list[list[str]]


def aligned(content: Table) -> list[str]:
    """As lines of a terminal."""
    rows = [content.header, *content.rows] if content.rows else []
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]


def with_columns(header: list[str], rows: Sequence[Mapping[str, str]]) -> Table:
    """Without the columns that no row has."""
    header = [column for column in header if any(column in row for row in rows)]
    return Table(header, [[row.get(column, "") for column in header] for row in rows])


def evaluation_of(report: Report) -> Evaluation:
    return report.evaluation or Evaluation()


def targets_of(report: Report) -> list[Part]:
    """The text that was to gain, source by source. Earlier releases stored only each source, or the whole."""
    evaluation = evaluation_of(report)
    if not evaluation.before or not evaluation.after:
        return []
    return evaluation.targets or evaluation.sources or [Part(before=evaluation.before, after=evaluation.after)]


def leading(report: Report) -> Evaluation | Part:
    """The one text that the plots are of."""
    return next(iter(targets_of(report)), None) or evaluation_of(report)


def text_name(report: Report, part: Evaluation | Part) -> str:
    """Such as "fi.txt", "held-out text of fi.txt" or "Arabic script in mixed.txt"."""
    kind = evaluation_of(report).text or "test text"
    if isinstance(part, Evaluation):
        return f"the {kind}"
    if not part.name:
        name = f"the {kind}"
    elif kind == "test text":
        name = part.name
    else:
        name = f"{kind} of {part.name}"
    return f"{part.script} script in {name}" if part.script else name


def leads_with_unknown(evaluation: Evaluation | Part) -> bool:
    before, after = evaluation.before, evaluation.after
    return after is not None and fertility_misleads(after, before or after)


def percent(share: float) -> str:
    """A small share is never rounded to 0%, which would claim that nothing changed."""
    return "0%" if not share else "<0.1%" if share < 0.001 else f"{share:.1%}"


def change(before: float, after: float) -> str:
    share = after / before - 1
    return ("+" if share > 0 else "-" if share else "") + percent(abs(share))


def metric_cells(metrics: Metrics) -> list[str]:
    rates = map(percent, (metrics.unknown_rate, metrics.byte_fallback_rate))
    return [f"{metrics.fertility:.3f}", f"{metrics.characters_per_token:.2f}", *rates, f"{metrics.tokens:,}"]


def side_by_side(names: Sequence[str], measured: Sequence[Metrics]) -> Table:
    """Tokenizers on one text, each against the first."""
    rows = [[name, *metric_cells(one)] for name, one in zip(names, measured, strict=True)]
    for row, one in zip(rows[1:], measured[1:], strict=True):
        row[-1] += f" ({change(measured[0].tokens, one.tokens)})"
        row.append(f"{percent((one.lines_changed or 0) / one.lines)} of {one.lines:,}")
    if len(rows) == 1:
        return Table(["Tokenizer", *METRICS], rows)
    return Table(["Tokenizer", *METRICS, "Lines changed"], [[*rows[0], ""], *rows[1:]])


def unknown_change(before: Metrics, after: Metrics) -> str:
    return f"{percent(before.unknown_share)} -> {percent(after.unknown_share)}"


def fertility_change(before: Metrics, after: Metrics, unit: str = "") -> str:
    """Where text is unknown, a percentage would call the gain a loss."""
    figures = f"{before.fertility:.3f} -> {after.fertility:.3f}{unit}"
    return figures if fertility_misleads(after, before) else f"{figures} ({change(before.tokens, after.tokens)})"


def _sides(before: T | None, after: T | None) -> dict[str, T]:
    """By column title. A build has no before."""
    return {} if not after else {"Before": before, "After": after} if before else {"This tokenizer": after}


def fertility(report: Report) -> Table:
    sides = _sides(leading(report).before, leading(report).after)
    rows = [list(row) for row in zip(METRICS, *map(metric_cells, sides.values()), strict=True)]
    if any(side.unknown_character_rate for side in sides.values()):
        unknown = ["Unknown characters", *(percent(side.unknown_share) for side in sides.values())]
        rows.insert(0 if leads_with_unknown(leading(report)) else 2, unknown)
    return Table(["Measure", *sides], rows if sides else [])


def named_parts(report: Report) -> dict[str, Part]:
    """The text that was to gain, and then every other source."""
    evaluation = evaluation_of(report)
    names = short_names([part.name for part in evaluation.sources])
    sources = [part.model_copy(update={"name": name}) for part, name in zip(evaluation.sources, names, strict=True)]
    if evaluation.targets:
        return {text_name(report, part): part for part in evaluation.targets + sources}
    scripts = {f"{part.name} lines": part for part in evaluation.scripts}
    return {text_name(report, part): part for part in sources or targets_of(report)} | scripts


def change_cells(part: Part) -> dict[str, str]:
    cells = {"Fertility": fertility_change(part.before, part.after)}
    return cells | {"Unknown text": unknown_change(part.before, part.after)} if leads_with_unknown(part) else cells


def parts(report: Report) -> Table:
    found = named_parts(report)
    rows = [{"Text": name, "Words": f"{part.after.words:,}"} | change_cells(part) for name, part in found.items()]
    return with_columns(["Text", "Words", "Unknown text", "Fertility"], rows if len(rows) > 1 else [])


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
    if any(point.unknown_character_rate for point in points):
        rows = [[f"{p.slots:,}", percent(p.unknown_character_rate or 0), f"{p.fertility:.3f}"] for p in points]
        return Table(["Slots", "Unknown text", "Fertility"], rows)
    rows = [[f"{p.slots:,}", f"{p.fertility:.3f}", change(points[0].fertility, p.fertility)] for p in points]
    return Table(["Slots", "Fertility", "Tokens"], rows)


def label(cost: Cost) -> str:
    return cost.language + {SAMPLE: "", EVICTED: " (evicted)"}.get(cost.text, f" ({cost.text})")


def size(cost: Cost) -> str:
    return counted(cost.lines, "piece" if cost.text == EVICTED else "line")


def tokens_changed(cost: Cost) -> str:
    """Never a bare 0%: it is either guaranteed or an estimate."""
    if cost.guaranteed:
        return "0%, guaranteed"
    if cost.was_unreadable:
        return "was unreadable"
    if cost.margin is not None:
        return f"{change(cost.before, cost.after)} ± {max(cost.margin, 0.001):.1%}"
    return change(cost.before, cost.after) if cost.before != cost.after else "none seen"


def lines_changed(cost: Cost) -> str:
    if cost.guaranteed:
        return "none, guaranteed"
    if cost.text == EVICTED:
        return ""
    least, most = share_interval(cost.lines_changed, cost.lines)
    low, high = math.floor(100 * least), math.ceil(100 * most)
    bounds = f"under {high}" if not least else f"over {low}" if most == 1 else f"{low}–{high}"
    return f"{cost.lines_changed:,} of {cost.lines:,} ({bounds}%)"


def costs(report: Report) -> Table:
    rows = [
        [label(cost), tokens_changed(cost), lines_changed(cost), size(cost)] for cost in evaluation_of(report).costs
    ]
    return Table(["Language", "Tokens", "Lines changed", "Size"], rows)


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


def training_sources(report: Report) -> Table:
    assert report.corpus
    rows = []
    for one in report.corpus.sources:
        row = {"Source": one.name, "Weight": f"{one.weight:g}", "Words": f"{one.words:,}"}
        row["Tokens a word"] = f"{one.before:.3f} -> {one.after:.3f}"
        if max(one.unknown_before, one.unknown_after) >= UNREADABLE:
            row["Unknown text"] = f"{percent(one.unknown_before)} -> {percent(one.unknown_after)}"
            row["Tokens a word"] = "do not compare"
        rows.append(row)
    return with_columns(["Source", "Weight", "Words", "Unknown text", "Tokens a word"], rows)


def dropped(report: Report) -> Table:
    rows = [
        [one.character, " ".join(f"U+{ord(c):04X}" for c in one.character), f"{one.count:,}", one.reason]
        for one in (report.corpus.dropped if report.corpus else [])
    ]
    return Table(["Character", "Code point", "Seen", "Reason"], rows)
