"""Whether a model is ready. The verdict, the page, the card, `--max-model-loss` and publishing all go by this."""

from typing import Literal, NamedTuple

from tokengraft.metrics.measures import MEASURES, Measure
from tokengraft.metrics.models import Quality, Score

TURNED_OFF = "it was turned off"
# From a 95% interval to a 99% one. With a dozen measures, 95% would be sure of one sound model's failure in five.
_CHANCE = 2.576 / 1.96
_FEWEST = 20  # cases, for a share to count as measured
_BOUNDED = ("plain", "english", "cosine", "english_cosine")  # `--max-model-loss` is their bar
_MOST_HITS_CHANGED = 0.15
# What must be measured before a model is ready, and what needs the user's data. Any one key of a row will do.
_NEEDED = {
    "causal": {
        "the target language": ["plain"],
        "open chat": ["loops"],
        "exact copying": ["exact_copy"],
        "look-up": ["look_up"],
        "long contexts": ["far_copy"],
    },
    "encoder": {"the target language": ["cosine"], "short queries": ["query_cosine"]},
}
_OPTIONAL = {
    "causal": {
        "translation (--translations)": ["from_english"],
        "your own task (--questions)": ["answers", "answers_chrf"],
    },
    "encoder": {"search (--questions)": ["mrr"], "search across languages (--translations)": ["retrieval"]},
}


class Check(NamedTuple):
    """One score against its bar."""

    name: str
    measure: Measure
    score: Score
    bar: float
    outcome: Literal["passes", "fails", "fails, perhaps by chance"]

    def shown_bar(self) -> str:
        return self.measure.signed(-self.measure.better * self.bar) if self.bar else "no worse"

    def __str__(self) -> str:
        measure, score = self.measure, self.score
        figures = f"{measure.figure(score.base)} -> {measure.figure(score.result)}"
        change = measure.signed(measure.change(score, score.result))
        return f"{measure.label}: {figures} ({change}; the bar is {self.shown_bar()})"


class Readiness(NamedTuple):
    checks: list[Check]
    missing: list[str]  # what must be measured, and was not
    not_measured: list[str]  # that, and all else that was not

    @property
    def failed(self) -> list[Check]:
        """Those that chance cannot explain come first."""
        return sorted((check for check in self.checks if check.outcome != "passes"), key=lambda check: check.outcome)

    @property
    def surely_failed(self) -> list[Check]:
        return [check for check in self.checks if check.outcome == "fails"]

    @property
    def ready(self) -> bool:
        return not self.failed and not self.missing


def _exceeds_chance(measure: Measure, score: Score) -> bool:
    loss, (least, _) = measure.loss(score), measure.loss_interval(score)
    return loss > _CHANCE * (loss - least)


def _check(name: str, score: Score, percent: float | None) -> Check:
    measure, bar = MEASURES[name], MEASURES[name].bar or 0.0
    if percent is not None:
        given = percent / 100 * (score.base if measure.unit in ("chrF", "MRR") else 1)
        bar = given if name in _BOUNDED else max(bar, given)
    if measure.loss(score) <= bar:
        return Check(name, measure, score, bar, "passes")
    certain = _exceeds_chance(measure, score) or (percent is not None and name in _BOUNDED)
    return Check(name, measure, score, bar, "fails" if certain else "fails, perhaps by chance")


def _lacking(quality: Quality, subjects: dict[str, list[str]]) -> dict[str, list[str]]:
    scores = quality.scores
    enough = {
        name for name in scores.keys() & MEASURES if MEASURES[name].unit != "share" or scores[name].lines >= _FEWEST
    }
    return {subject: names for subject, names in subjects.items() if enough.isdisjoint(names)}


def judge(quality: Quality | None, percent: float | None = None) -> Readiness:
    """A measure fails if it loses more than its bar, even where chance could explain that.

    `percent` is `--max-model-loss`: a strict bar for the measures that it bounds, which also widens any other.
    """
    if not quality or not quality.measured:
        return Readiness([], ["the model"], ["the model"])
    scores = quality.scores
    barred = [name for name, measure in MEASURES.items() if name in scores and measure.bar is not None]
    kind = "encoder" if quality.kind in ("sentence", "masked") or "cosine" in scores else "causal"
    lacking = _lacking(quality, _NEEDED[kind])
    missing = [subject for subject, names in lacking.items() if not set(names) <= set(quality.inapplicable)]
    checks = [_check(name, scores[name], percent) for name in barred]
    return Readiness(checks, missing, [*lacking, *_lacking(quality, _OPTIONAL[kind])])


def is_worse(new: Quality | None, old: Quality | None) -> bool:
    """Whether the new model measures worse than the old, each beside its base, on the measures that both have.

    The one that surely fails more of them is worse, and then the one that loses more of the target language.
    """
    if not new or not old:
        return False
    shared = new.scores.keys() & old.scores.keys()
    now, before = (sum(check.name in shared for check in judge(one).surely_failed) for one in (new, old))
    if now != before:
        return now > before
    for name in shared & {"plain", "cosine"}:
        measure, ours, theirs = MEASURES[name], new.scores[name], old.scores[name]
        if new.digest and new.digest == old.digest:
            return measure.loss(ours) > measure.loss(theirs)
        return measure.loss_interval(ours)[0] > measure.loss_interval(theirs)[1]  # other texts give other figures
    return False


def needs_new_index(quality: Quality) -> bool | None:
    """Whether an embedder's queries find too little among the base's vectors. None if no search was measured."""
    if not (found := quality.scores.get("mrr_base_index")):
        return None
    return _check("mrr", found, None).outcome != "passes" or quality.scores["hits_changed"].result > _MOST_HITS_CHANGED
