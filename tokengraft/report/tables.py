"""The report's figures as tables of text, which the page, the terminal and Prefect all show."""

from collections.abc import Mapping
from typing import Any, NamedTuple

Report = Mapping[str, Any]


class Table(NamedTuple):
    header: list[str]
    rows: list[list[str]]


def part(report: Report, *path: str) -> Any:
    """A part of a report, or None where the run did not make it."""
    found: Any = report
    for key in path:
        found = (found or {}).get(key)
    return found


def percent(share: float) -> str:
    """Never rounded to nothing, because nothing is what the promises are about."""
    return "0%" if not share else "<0.1%" if share < 0.001 else f"{share:.1%}"


def change(before: float, after: float) -> str:
    share = after / before - 1
    return ("+" if share > 0 else "-" if share else "") + percent(abs(share))


METRICS = ["Fertility", "Characters per token", "Unknown", "Byte fallback", "Tokens"]


def metric_cells(metrics: Report) -> list[str]:
    rates = [percent(metrics[name]) for name in ("unknown_rate", "byte_fallback_rate")]
    return [f"{metrics['fertility']:.3f}", f"{metrics['characters_per_token']:.2f}", *rates, f"{metrics['tokens']:,}"]


def _sides(report: Report, key: str) -> dict[str, Any]:
    """What the run has of before and after. A build has no before."""
    found = {side.title(): value for side in ("before", "after") if (value := part(report, key, side))}
    return found if len(found) != 1 else {"This tokenizer": found.popitem()[1]}


def fertility(report: Report) -> Table:
    sides = _sides(report, "evaluation")
    rows = zip(METRICS, *map(metric_cells, sides.values()), strict=True)
    return Table(["Measure", *sides], [list(row) for row in rows] if sides else [])


def script_counts(report: Report) -> dict[str, list[int]]:
    """Pieces by script, before and after: first the scripts that changed most, then the largest."""
    sides = _sides(report, "scripts").values()
    counts = {script: [side.get(script, 0) for side in sides] for side in sides for script in side}
    return dict(sorted(counts.items(), key=lambda item: (min(item[1]) - max(item[1]), -max(item[1]))))


def scripts(report: Report) -> Table:
    rows = [[script, *(f"{n:,}" for n in counts)] for script, counts in script_counts(report).items()]
    return Table(["Script", *_sides(report, "scripts")], rows)


def curve(report: Report) -> Table:
    points = part(report, "evaluation", "curve") or []
    rows = [
        [f"{p['slots']:,}", f"{p['fertility']:.3f}", change(points[0]["fertility"], p["fertility"])] for p in points
    ]
    return Table(["Slots", "Fertility", "Tokens"], rows)


def costs(report: Report) -> Table:
    rows = [
        [
            cost["language"],
            change(cost["before"], cost["after"]),
            f"{percent(cost['lines_changed'] / cost['lines'])} of {cost['lines']:,}",
            *(f"{cost[side]:,}" for side in ("before", "after")),
            cost["role"],
            cost["text"],
        ]
        for cost in part(report, "evaluation", "costs") or []
    ]
    return Table(["Language", "Tokens", "Lines changed", "Before", "After", "Script is", "Measured on"], rows)


def bits(report: Report) -> Table:
    labels = {
        "base": "The base model, with its own tokenizer",
        "before": "New rows from their parts",
        "calibrated": "Calibrated",
        "after": "Calibrated, then trained" if part(report, "weights", "steps") else "Calibrated",
    }
    measured = part(report, "weights", "bits_per_byte") or {}
    rows = [[label, f"{measured[key]:.3f}"] for key, label in labels.items() if key in measured]
    return Table(["Model", "Bits per byte"], rows)


def learnt(report: Report) -> Table:
    languages = part(report, "learnt", "languages") or []
    rows = [[one["script"], f"{one['pieces']:,}", "  ".join(one["examples"])] for one in languages]
    return Table(["Script", "New pieces", "Examples"], rows)


def dropped(report: Report) -> Table:
    rows = [
        [one["character"], " ".join(f"U+{ord(c):04X}" for c in one["character"]), f"{one['count']:,}", one["reason"]]
        for one in part(report, "corpus", "dropped") or []
    ]
    return Table(["Character", "Code point", "Seen", "Reason"], rows)
