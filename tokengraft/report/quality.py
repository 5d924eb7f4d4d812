"""The model's part of a report: what it does beside its base, and how it was trained."""

from tokengraft.metrics.models import BITS, Checked, Distillation, Quality, Score
from tokengraft.report.tables import Table

_LABELS = {
    "plain": "The target language",
    "copy": "Copying a line of it",
    "translation": "After its English",
    "english": "English",
    "chat_agreement": "The base's next token, in chat",
    "cosine": "Cosine to the base's vectors",
    "english_cosine": "The same, for English",
    "retrieval": "Finds its English line",
}


def _change(score: Score, value: float) -> str:
    share = value / score.base - 1 if score.base else 0
    return f"{share:+.0%}" if abs(share) >= 1 else f"{share:+.1%}"


def _cells(name: str, score: Score) -> list[str]:
    """The base, the result, and the interval."""
    if name in BITS:
        interval = f"{_change(score, score.low)} to {_change(score, score.high)}"
        return [f"{score.base:.3f}", f"{score.result:.3f} ({_change(score, score.result)})", interval]
    shown = "{:.4f}".format if "cosine" in name else "{:.1%}".format
    worst = "" if score.worst is None else f" (worst {score.worst:.3f})"
    return [shown(score.base), shown(score.result) + worst, f"{shown(score.low)} to {shown(score.high)}"]


def table(quality: Quality) -> Table:
    rows = [[_LABELS.get(name, name), *_cells(name, one), f"{one.lines:,}"] for name, one in quality.scores.items()]
    first = "Bits per byte" if quality.kind == "causal" else "Measure"
    return Table([first, "Base", "Result", "95% interval", "Lines"], rows)


def findings(quality: Quality | None) -> list[str]:
    if not quality:
        return []
    if not quality.measured:
        return [f"The model's quality was not measured: {quality.reason}."]
    sentences = {
        "plain": "Model, on {text}: {base} -> {result} bits per byte, where less is better",
        "copy": "Model, copying such a line: {base} -> {result}",
        "translation": "Model, on such a line after its English: {base} -> {result}",
        "english": "Model, on English: {base} -> {result} bits per byte",
        "chat_agreement": "Model, in English chat: the base's next token at {result} of the places",
        "cosine": "Model, on {text}: mean cosine to the base's vectors {result}",
        "english_cosine": "Model, on English: mean cosine to the base's vectors {result}",
        "retrieval": "Model, finding each line's English: {base} -> {result}",
    }
    lines = []
    for name, score in quality.scores.items():
        base, result, interval = _cells(name, score)
        sentence = sentences.get(name, f"{name}: {{result}}").format(text=quality.text, base=base, result=result)
        lines.append(f"{sentence}; 95% interval {interval}, from {score.lines:,} line{'s' if score.lines > 1 else ''}.")
    if not quality.has_target():
        lines.insert(0, "The model was not measured on the target language. --test-text gives lines for that.")
    return lines


def training(summary: Distillation) -> list[str]:
    start = summary.curve[0]
    best = next(point for point in summary.curve if point.tokens == summary.best_tokens)
    trained = "the new rows alone" if summary.rows_only else f"the new rows and LoRA on {summary.lora_layers:,} layers"
    lines = [
        f"Distilled {trained}, on {summary.tokens:,} tokens. "
        f"Held-out {summary.measure}: {start.held_out:.4g} -> {best.held_out:.4g}."
    ]
    if summary.best_tokens and not summary.rows_only:
        moved = f" On kept text, {summary.measure}: {start.kept:.4g} -> {best.kept:.4g}." if best.kept else ""
        lines.append(f"LoRA is merged in, so outputs move for English too, unlike with --rows-only.{moved}")
    return lines


def point(measure: str, latest: Checked) -> str:
    """A line for a log."""
    training = "" if latest.training is None else f"training loss {latest.training:.4g}, "
    kept = "" if latest.kept is None else f", and {latest.kept:.4g} on kept text"
    return f"After {latest.tokens:,} tokens: {training}held-out {measure} {latest.held_out:.4g}{kept}."


def curve_table(summary: Distillation) -> Table:
    rows = [
        [f"{one.tokens:,}", *("" if v is None else f"{v:.4g}" for v in (one.training, one.held_out, one.kept))]
        for one in summary.curve
    ]
    return Table(["Tokens", "Training loss", "Held out", "Kept text"], rows)
