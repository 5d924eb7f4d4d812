"""What a trimming's report says: its sentences, its plot and its tables."""

from tokengraft.report.drawing import AFTER, BEFORE, Bar, Plot, bars
from tokengraft.report.models import Report
from tokengraft.report.tables import Table, change, percent
from tokengraft.report.trim_models import Bytes, SizePoint, TrimCost, Trimming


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
    if cost := trim.cost:
        before, after = cost.before, cost.after
        lines.append(
            f"On the {cost.text}, {same_share(after, cost)} of {cost.lines:,} lines split as before. Fertility: "
            f"{before.fertility:.3f} -> {after.fertility:.3f} tokens a word ({change(before.tokens, after.tokens)})."
        )
        if after.unknown_tokens > before.unknown_tokens:
            lines.append(f"Unknown tokens there: {before.unknown_tokens:,} -> {after.unknown_tokens:,}.")
        others = [
            f"{point.size:,} ids {change(before.tokens, point.tokens)} ({same_share(point, cost)})"
            for point in cost.other_sizes
        ]
        lines += [f"Tokens at other sizes, with the lines that split as before: {', '.join(others)}."] * bool(others)
    return lines


def _points(cost: TrimCost) -> list[SizePoint]:
    return sorted([*cost.other_sizes, cost.after, cost.before], key=lambda point: point.size)


def plot(report: Report) -> Plot | None:
    if not report.trim or not (cost := report.trim.cost):
        return None
    base, groups = cost.before.tokens, []
    for point in _points(cost):
        bar = Bar(point.tokens - base, change(base, point.tokens), AFTER if point is cost.after else BEFORE)
        groups.append((f"{point.size:,} ids", [bar]))
    return bars("Tokens against the base's, by size (this run in blue)", groups, 18)


def sizes(trim: Trimming) -> Table:
    header = ["Ids", "Lines as before", "Fertility", "Tokens", "Unknown"]
    if not (cost := trim.cost):
        return Table(header, [])
    rows = [
        [
            f"{'This run: ' * (point is cost.after)}{point.size:,}",
            same_share(point, cost),
            f"{point.fertility:.3f}",
            change(cost.before.tokens, point.tokens),
            f"{point.unknown_tokens:,}",
        ]
        for point in _points(cost)
    ]
    return Table(header, rows)


def megabytes(trim: Trimming) -> Table:
    parts = {"Tokenizer": trim.tokenizer_bytes, "Weights" if trim.sliced else "Weights, if sliced": trim.weight_bytes}
    rows = [
        [label, *map(in_megabytes, (part.before, part.after, part.before - part.after))]
        for label, part in parts.items()
        if part
    ]
    return Table(["Megabytes", "Before", "After", "Saved"], rows)
