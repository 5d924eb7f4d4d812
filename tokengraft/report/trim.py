"""What a trimming's report says: its sentences, its plot and its tables."""

from tokengraft.report.drawing import AFTER, BEFORE, Bar, Plot, bars, shortened
from tokengraft.report.models import Bytes, Report, SizePoint, TrimCost, Trimming
from tokengraft.report.tables import Table, change, percent

_MEASURES = ["Lines as before", "Fertility", "Tokens", "Unknown"]


def in_megabytes(size: int) -> str:
    return f"{size / 1e6:,.{1 if abs(size) >= 1e6 else 2}f}"


def total_bytes(trim: Trimming) -> Bytes:
    parts = [part for part in (trim.tokenizer_bytes, trim.weight_bytes) if part]
    return Bytes(before=sum(part.before for part in parts), after=sum(part.after for part in parts))


def same_share(point: SizePoint, cost: TrimCost) -> str:
    """Never rounded up to 100%, which would claim that nothing changed."""
    share = point.same_lines / cost.lines
    return "100%" if share == 1 else ">99.9%" if share > 0.999 else percent(share)


def by_source(trim: Trimming) -> list[TrimCost]:
    return trim.cost.sources or [trim.cost] if trim.cost else []


def text_name(cost: TrimCost) -> str:
    if not cost.name:
        return f"the {cost.text}"
    return cost.name if cost.text == "test text" else f"{cost.text} of {cost.name}"


def worst_source(trim: Trimming) -> TrimCost | None:
    return min(by_source(trim), key=lambda cost: cost.after.same_lines / cost.lines, default=None)


def _megabytes_at(trim: Trimming, cost: TrimCost, point: SizePoint) -> str:
    """Empty for the other sizes of an earlier release's report."""
    if point is cost.before:
        return in_megabytes(total_bytes(trim).before)
    if point is cost.after:
        return in_megabytes(total_bytes(trim).after)
    if point.tokenizer_bytes is None:
        return ""
    weights = trim.weight_bytes.after + (point.size - trim.rows) * trim.row_bytes if trim.weight_bytes else 0
    return in_megabytes(point.tokenizer_bytes + weights)


def headline(name: str, size: int, trim: Trimming) -> str:
    total = total_bytes(trim)
    ids = f"Trimmed {name} from {trim.base_size:,} to {size:,} ids"
    if total.after >= total.before:  # a base without weights or a tokenizer.json gains the latter
        return f"{ids}."
    saves = "with --weights would save" if trim.weight_bytes and not trim.sliced else "saves"
    saved = f"{in_megabytes(total.before - total.after)} MB{'' if trim.weight_bytes else ' of tokenizer files'}"
    return f"{ids}, which {saves} {saved}: {in_megabytes(total.before)} -> {in_megabytes(total.after)} MB."


def findings(trim: Trimming) -> list[str]:
    lines = [f"Any text in {', '.join(trim.whole_scripts)} splits as before."] if trim.whole_scripts else []
    for cost in by_source(trim):
        before, after = cost.before, cost.after
        lines.append(
            f"On {text_name(cost)}, {same_share(after, cost)} of {cost.lines:,} lines split as before. Fertility: "
            f"{before.fertility:.3f} -> {after.fertility:.3f} tokens a word ({change(before.tokens, after.tokens)})."
        )
        if after.unknown_tokens > before.unknown_tokens:
            lines.append(f"Unknown tokens there: {before.unknown_tokens:,} -> {after.unknown_tokens:,}.")
    if (worst := worst_source(trim)) and worst.other_sizes:
        others = "; ".join(_other_size(trim, worst, point) for point in worst.other_sizes)
        lines.append(f"At other sizes, on {text_name(worst)}, the lines that split as before are {others}.")
    return lines


def _other_size(trim: Trimming, cost: TrimCost, point: SizePoint) -> str:
    size = _megabytes_at(trim, cost, point)
    return f"{same_share(point, cost)} with {point.size:,} ids" + (f" and {size} MB" if size else "")


def _points(cost: TrimCost) -> list[SizePoint]:
    return sorted([*cost.other_sizes, cost.after, cost.before], key=lambda point: point.size)


def plot(report: Report) -> Plot | None:
    groups: dict[str, list[Bar]] = {}
    for cost in by_source(report.trim) if report.trim else []:
        base = cost.before.tokens
        for point in _points(cost)[:-1]:
            figure = f"{change(base, point.tokens)} {shortened(cost.name, 17)}".strip()
            bar = Bar(point.tokens / base - 1, figure, AFTER if point is cost.after else BEFORE)
            groups.setdefault(f"{point.size:,} ids", []).append(bar)
    return bars("Tokens against the base's, by size (this run in blue)", list(groups.items()), 16) if groups else None


def _cells(cost: TrimCost, point: SizePoint) -> list[str]:
    tokens = change(cost.before.tokens, point.tokens)
    return [same_share(point, cost), f"{point.fertility:.3f}", tokens, f"{point.unknown_tokens:,}"]


def sources(trim: Trimming) -> Table:
    """At this run's size, where there are several."""
    rows = [[one.name, f"{one.lines:,}", *_cells(one, one.after)] for one in (trim.cost.sources if trim.cost else [])]
    return Table(["Source", "Lines", *_MEASURES], rows)


def sizes(trim: Trimming, cost: TrimCost) -> Table:
    rows = []
    for point in _points(cost):
        size = f"This run: {point.size:,}" if point is cost.after else f"{point.size:,}"
        rows.append([size, _megabytes_at(trim, cost, point), *_cells(cost, point)])
    return Table(["Ids", "MB", *_MEASURES], rows)


def megabytes(trim: Trimming) -> Table:
    parts = {"Tokenizer": trim.tokenizer_bytes, "Weights" if trim.sliced else "Weights, if sliced": trim.weight_bytes}
    rows = [
        [label, *map(in_megabytes, (part.before, part.after, part.before - part.after))]
        for label, part in parts.items()
        if part
    ]
    return Table(["Megabytes", "Before", "After", "Saved"], rows)
