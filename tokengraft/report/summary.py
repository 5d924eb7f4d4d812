"""The few lines that a run ends with, and the table that compares several bases."""

from collections.abc import Mapping, Sequence

import regex

from tokengraft.measure.costs import EVICTED, SAMPLE
from tokengraft.report.models import Report
from tokengraft.report.tables import Table, change, evaluation_of
from tokengraft.settings.languages import PLACEHOLDERS

PAGE = "report.html"
_NAMED = 3


def legible(text: str) -> str:
    """Users' text with the characters spelled out that could steer a terminal or turn a line around."""
    return regex.sub(r"[\p{Cc}\p{Cs}\p{Bidi_Control}]", lambda found: ascii(found[0])[1:-1], text)


def _some(items: Sequence[str]) -> str:
    more = len(items) - _NAMED
    *others, last = items if more <= 1 else [*items[:_NAMED], f"{more} more"]
    return f"{', '.join(others)} and {last}" if others else last


def _freed(report: Report) -> list[str]:
    """The replaced scripts that gave up ids, most first. A relearnt script gains them back, so it may show no loss."""
    before, after = report.scripts.before, report.scripts.after
    losses = {script: before.get(script, 0) - after.get(script, 0) for script in report.replacement_languages}
    hidden = [PLACEHOLDERS, *report.target_languages]
    freed = [script for script, lost in losses.items() if lost > 0 or script in hidden] or list(losses)
    return ["placeholder" if script == PLACEHOLDERS else script for script in sorted(freed, key=lambda s: -losses[s])]


def headline(report: Report) -> str:
    size = f"{report.vocabulary_size:,}"
    if report.kind == "build":
        return f"Built a tokenizer of {size} pieces."
    pieces, freed = report.pieces, _freed(report)
    place = "in appended ids"
    if pieces.replaced:
        place = f"in the ids of {_some(freed)} {'scripts' if len(freed) > _NAMED + 1 else 'pieces'}"
    if pieces.replaced and pieces.appended:
        place = f"{pieces.replaced:,} {place} and {pieces.appended:,} appended"
    learnt = f"{pieces.new:,} {_some(report.target_languages)} pieces"
    return f"Learnt {learnt} for {report.name}, {place}. The vocabulary has {size} ids."


def _fertility(report: Report) -> list[str]:
    evaluation = evaluation_of(report)
    before, after, text = evaluation.before, evaluation.after, evaluation.text
    if not after:
        return []
    figures = f"{after.fertility:.3f} tokens a word"
    if before:
        figures = f"{before.fertility:.3f} -> {figures} ({change(before.tokens, after.tokens)})"
    return [f"Fertility on the {text or 'test text'}: {figures}."]


def _costs(report: Report) -> list[str]:
    costs = evaluation_of(report).costs
    lines = []
    # The user's own lines of a replaced script may be a handful, or be the keep text, which cannot lose anything.
    for source, name in (SAMPLE, "model-written samples"), (EVICTED, "the evicted pieces alone"):
        if lost := [cost for cost in costs if cost.role == "replaced" and cost.text == source]:
            changes = [f"{cost.language} {change(cost.before, cost.after)}" for cost in lost]
            lines.append(f"Tokens in the replaced scripts, on {name}: {_some(changes)}.")
    neighbours = [cost for cost in costs if cost.role == "target" and cost.text == SAMPLE]
    neighbours.sort(key=lambda cost: -cost.lines_changed)
    if len(neighbours) > 1 and neighbours[0].lines_changed:
        changes = [f"{cost.language} {cost.lines_changed} of {cost.lines}" for cost in neighbours]
        lines.append(f"Model-written lines in the same script whose ids change: {', '.join(changes)}.")
    return lines


def findings(report: Report) -> list[str]:
    """What the run measured, a sentence for each."""
    lines = _fertility(report) + _costs(report)
    if (changed := report.changed_ids) is not None:
        lines.append(f"Ids that differ from the previous version: {len(changed):,}.")
    if report.weights and (bits := report.weights.bits_per_byte):
        figures = "{before:.3f} -> {after:.3f} by calibration; the base has {base:.3f}".format_map(bits)
        lines.append(f"Bits per byte: {figures}.")
    return lines


def notes(report: Report) -> list[str]:
    parts = (report.corpus, report, report.weights)
    return list(dict.fromkeys(note for part in parts if part for note in part.notes))


def _reuse(report: Report) -> list[str]:
    stages = report.stages
    fresh = dict.fromkeys(stage.name for stage in stages if not stage.cached)
    if not any(stage.cached for stage in stages):
        return []
    return [f"Ran {', '.join(fresh)}. The rest came from the cache." if fresh else "Every stage came from the cache."]


def summary_lines(report: Report) -> list[str]:
    where = [f"Report: {report.output.rstrip('/')}/{PAGE}"] if report.output else []
    return list(map(legible, [headline(report), *findings(report), *notes(report), *_reuse(report), *where]))


def comparison(reports: Sequence[Report], failures: Mapping[str, str]) -> Table:
    """A row for each base, those that failed included."""
    header = ["Base", "Type", "Ids", "New pieces", "Fertility before", "Fertility after", "Tokens", "Result"]
    rows = []
    for report in reports:
        assert report.model
        before, after, measured = evaluation_of(report).before, evaluation_of(report).after, [""] * 3
        if before and after:
            measured = [f"{before.fertility:.3f}", f"{after.fertility:.3f}", change(before.tokens, after.tokens)]
        sizes = [f"{report.vocabulary_size:,}", f"{report.pieces.new:,}"]
        rows.append([report.name, report.model.type, *sizes, *measured, "done"])
    rows += [[name, *[""] * (len(header) - 2), f"failed: {cause}"] for name, cause in failures.items()]
    return Table(header, [list(map(legible, row)) for row in rows])
