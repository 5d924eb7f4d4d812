"""What every view of a run opens with: its gain, its worst cost and the next step."""

from collections.abc import Sequence
from typing import NamedTuple

from tokengraft.metrics.models import EVICTED, RARE_BELOW, SAMPLE, Cost, Part
from tokengraft.metrics.quality import Quality
from tokengraft.metrics.tokens import compare
from tokengraft.report import trim
from tokengraft.report.models import Report, Trimming
from tokengraft.report.next_step import is_rejected, next_step
from tokengraft.report.tables import counted, evaluation_of, leads_with_unknown, legible, percent, targets_of, text_name

_MOST_TEXTS = 3
_FEW_WORDS = 100
_UNMEASURED = "The model's loss was not measured"


class Verdict(NamedTuple):
    """Plain sentences, which may hold users' text."""

    gain: str
    cost: str
    next_step: str
    command: str  # of the next step. Words in capitals are for the user to fill in
    warning: str

    def labelled(self) -> dict[str, str]:
        said = {"Gain": self.gain, "Cost": self.cost, "Warning": self.warning, "Next": self.next_step}
        return {label: text for label, text in said.items() if text}

    def lines(self) -> list[str]:
        return [*(f"{label}: {text}" for label, text in self.labelled().items()), f"    {self.command}"]


def _roughly(share: float) -> str:
    return f"{share:,.0%}" if 0.095 <= share < 0.995 or share > 1 else percent(share).replace("<", "under ")


def _tokens(before: float, after: float) -> str:
    if before == after:
        return "as many tokens as before"
    return f"{_roughly(abs(after / before - 1))} {'fewer' if after < before else 'more'} tokens"


def _gain_on(report: Report, part: Part) -> str:
    name, before, after = text_name(report, part), part.before, part.after
    few = f", on only {counted(after.words, 'word')}" if after.words < _FEW_WORDS else ""
    if name != part.name:  # a file's name keeps its case
        name = name[0].upper() + name[1:]
    tokens = f"{name} needs {_tokens(before.tokens, after.tokens)}{few}."
    if not leads_with_unknown(part):
        return tokens
    unknown = f"{percent(before.unknown_share)} was unknown, and {percent(after.unknown_share)} is now"
    judged = compare(after, before)
    if judged.by_unknown and judged.worse:
        return f"{name} becomes less readable{few}: {unknown}."
    if judged.by_unknown and after.tokens >= before.tokens:
        return f"{name} becomes more readable{few}: {unknown}."
    return f"{tokens} Of its characters, {unknown}."


def _gain_unmeasured(report: Report) -> str:
    if report.added_tokens and not report.pieces.new:
        return f"The tokenizer has {counted(len(report.added_tokens), 'new token')}."
    samples = [cost for cost in evaluation_of(report).costs if cost.role == "target" and cost.text == SAMPLE]
    if unread := [cost.language for cost in samples if cost.was_unreadable]:
        return f"Not measured on your text. Model-written {unread[0]} becomes more readable."
    best = min(samples, key=_ratio, default=None)
    if best and _ratio(best) < 0.98:
        return f"Not measured on your text. Model-written {best.language} needs {_tokens(best.before, best.after)}."
    return "The saving in tokens was not measured."


def _gain_of_adapting(report: Report) -> str:
    if not (parts := targets_of(report)):
        return _gain_unmeasured(report)
    if len(parts) <= _MOST_TEXTS:
        return " ".join(_gain_on(report, part) for part in parts)
    least = max(parts[1:], key=lambda part: part.after.tokens / part.before.tokens)
    return f"{_gain_on(report, parts[0])} The least of {len(parts) - 1} other texts: {_gain_on(report, least)}"


def _ratio(cost: Cost) -> float:
    return cost.after / cost.before


def _dearest(costs: Sequence[Cost], *, evicted: bool) -> Cost | None:
    dearer = [cost for cost in costs if cost.after > cost.before and not cost.was_unreadable]
    return max((cost for cost in dearer if (cost.text == EVICTED) == evicted), key=_ratio, default=None)


def worst_cost(report: Report) -> Cost | None:
    """The language that pays most. Evicted pieces overstate a loss, so they count only where no text shows one."""
    costs = evaluation_of(report).costs
    return _dearest(costs, evicted=False) or _dearest(costs, evicted=True)


def _cost_in_tokens(report: Report) -> str:
    costs, said = evaluation_of(report).costs, []
    if not costs:
        return "What other languages pay was not measured."
    if text := _dearest(costs, evicted=False):
        name = text.language if text.text == SAMPLE else f"{text.language} in the {text.text}"
        said.append(f"{name} needs {_tokens(text.before, text.after)}.")
    if (pieces := _dearest(costs, evicted=True)) and (not text or _ratio(pieces) > _ratio(text)):
        said.append(f"{pieces.language} may need up to {_tokens(pieces.before, pieces.after)}.")
    return " ".join(said) or "No measured language needs more tokens."


def _than_base(change: float) -> str:
    return f"{_roughly(abs(change))} {'worse' if change > 0 else 'better'}" if change else "no worse"


def _measured_loss(quality: Quality) -> str:
    scores = quality.scores
    if plain := scores.get("plain"):
        english = f", and {_than_base(scores['english'].change)} on English" if "english" in scores else ""
        return f"In bits per byte, the model is {_than_base(plain.change)} than its base on {quality.text}{english}."
    cosine = f"a mean cosine of {scores['cosine'].result:.3f} to the base's"
    if found := scores.get("retrieval"):
        return f"The model's retrieval goes from {found.base:.1%} to {found.result:.1%}, and its vectors have {cosine}."
    return f"On {quality.text}, the model's vectors have {cosine}."


def _cost_to_the_model(report: Report) -> str:
    quality = report.quality
    if quality and quality.has_target():
        return _measured_loss(quality)
    if report.weights and (bits := report.weights.bits_per_byte):
        return f"In bits per byte, the model is {_than_base(bits['after'] / bits['base'] - 1)} than its base."
    return f"{_UNMEASURED} on the target language." if quality and quality.measured else f"{_UNMEASURED}."


def _gain_of_trimming(report: Report, trimming: Trimming) -> str:
    total = trim.total_bytes(trimming)
    if total.after >= total.before:  # a base without weights or a tokenizer.json gains the latter
        return f"The vocabulary has {_roughly(1 - report.vocabulary_size / trimming.base_size)} fewer ids."
    subject = "The model is" if trimming.sliced else "Once sliced, the model is"
    if not trimming.weight_bytes:
        subject = "The tokenizer is"
    sizes = f"{trim.in_megabytes(total.after)} MB, down from {trim.in_megabytes(total.before)}"
    return f"{subject} {_roughly(1 - total.after / total.before)} smaller: {sizes}."


def _cost_of_trimming(trimming: Trimming) -> str:
    if not trimming.cost or not (worst := trim.worst_source(trimming)):
        return "What it costs in tokens was not measured."
    name, before, after = trim.text_name(worst), worst.before, worst.after
    if after.same_lines == worst.lines:
        return f"None seen: {counted(trimming.cost.lines, 'measured line')} split as before."
    unknown = " More of it is unknown." if after.unknown_tokens > before.unknown_tokens else ""
    changed = f"{worst.lines - after.same_lines:,} of {counted(worst.lines, 'line')}"
    return f"On {name}, {changed} split otherwise, and it needs {_tokens(before.tokens, after.tokens)}.{unknown}"


def _of_a_build(report: Report) -> tuple[str, str]:
    evaluation, cost = evaluation_of(report), "No trained model knows its ids."
    gain = f"A new tokenizer of {report.vocabulary_size:,} pieces."
    if not (measured := evaluation.after):
        return f"{gain} Its tokens a word were not measured.", cost
    text = evaluation.text or "test text"
    if len(report.settings.get("test_text") or report.settings.get("training_data", [])) <= 1:
        gain += f" The {text} needs {measured.fertility:.2f} tokens a word."
    if measured.unknown_share:
        cost = f"It cannot read {percent(measured.unknown_share)} of the {text}. {cost}"
    return gain, cost


def _gain_and_cost(report: Report) -> tuple[str, str]:
    if report.kind == "build":
        return _of_a_build(report)
    model = _cost_to_the_model(report)
    if report.trim:
        return _gain_of_trimming(report, report.trim), f"{_cost_of_trimming(report.trim)} {model}"
    if report.version and is_rejected(report):
        number, previous = report.version["number"], report.version["previous"]
        reason = report.version.get("reason") or "it needs more tokens"
        gain = f"None. Version {number} was rejected, and version {previous} stays in use."
        return gain, f"Version {number} is worse: {reason}."
    return _gain_of_adapting(report), f"{_cost_in_tokens(report)} {model}"


def _warning(report: Report) -> str:
    pieces, quality, said = report.pieces, report.quality, []
    if pieces.rare > pieces.new / 2:
        said.append(
            f"{pieces.rare:,} of the {pieces.new:,} new pieces occur under {RARE_BELOW} times, too seldom to be "
            "trained. Give more text, or a smaller --vocab-size."
        )
    if quality and (broken := quality.broken_samples()):
        said.append(f"The model's text is broken in {broken} of {len(quality.generated)} samples.")
    return " ".join(said)


def verdict(report: Report) -> Verdict:
    return Verdict(*map(legible, (*_gain_and_cost(report), *next_step(report), _warning(report))))
