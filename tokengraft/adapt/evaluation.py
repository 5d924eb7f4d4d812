"""A graft before and after: on the test text, at smaller budgets, and on everyone else's text."""

from collections.abc import Iterable, Iterator, Sequence

from tokengraft.adapt.costs import Costs
from tokengraft.adapt.graft.promises import changed_ids
from tokengraft.adapt.learn.trained import TrainedPieces, base_for
from tokengraft.adapt.parts import Parts
from tokengraft.metrics.excerpts import direction, fair_part, segments, sentences
from tokengraft.metrics.models import CurvePoint, Evaluation, Metrics, Sample
from tokengraft.metrics.tokens import batches, fertility_misleads, measure_all
from tokengraft.progress import working
from tokengraft.vocab.samples import prose_lines, sample_lines
from tokengraft.vocab.scripts import matcher
from tokengraft.vocab.vocabulary import Vocabulary

_BUDGETS = (16, 8, 4, 2)  # as divisors of the slots used, since most of the gain comes early


def _curve(
    base: Vocabulary,
    adapted: Vocabulary,
    learnt: TrainedPieces,
    slots: int,
    part: Sequence[str],
    before: Metrics,
    after: Metrics,
) -> list[CurvePoint]:
    """Fertility with the first so many pieces. The part tells what share of the whole text's gain each budget has."""
    least = max(1, learnt.metadata.required)
    budgets = sorted({n for divisor in _BUDGETS if (n := slots // divisor) >= least}) if part else []
    # Pieces come best first. Nothing is evicted for them here, so the part must be in a target script.
    small = base_for(base, learnt.metadata).sufficient_for(part)

    def smaller() -> Iterator[tuple[int, Vocabulary]]:
        with working("Trying smaller budgets", len(budgets)) as advance:
            for budget in budgets:
                yield budget, small.extended(learnt.pieces[:budget])
                advance(1)

    if fertility_misleads(after, before):
        # Tokens first rise and then fall as the text becomes readable, so there is no gain to take shares of.
        found = {0: before, **{n: measure_all([one], part)[0] for n, one in smaller()}, slots: after}
        return [
            CurvePoint(slots=n, fertility=one.fertility, unknown_character_rate=one.unknown_share)
            for n, one in found.items()
        ]

    def tokens(vocabulary: Vocabulary) -> int:
        return sum(map(len, vocabulary.encode(part)))

    most, fewest, fertility = tokens(base), tokens(adapted), {0: before.fertility}
    if most != fewest:
        for budget, vocabulary in smaller():
            share = (most - tokens(vocabulary)) / (most - fewest)
            fertility[budget] = before.fertility - share * (before.fertility - after.fertility)
    return [CurvePoint(slots=n, fertility=value) for n, value in (fertility | {slots: after.fertility}).items()]


def evaluate_graft(
    base: Vocabulary,
    adapted: Vocabulary,
    learnt: TrainedPieces,
    *,
    tests: Sequence[Iterable[str]] = (),
    keep: Iterable[str] = (),
) -> Evaluation:
    """Each text is read once. With no test text, `before` and `after` are None, and the samples are built-in ones."""
    fresh = set(changed_ids(base, adapted))
    costs = Costs(base, adapted, learnt.metadata, [adapted.pieces[i] for i in fresh if not adapted.ordinary[i]])
    parts = Parts(base, adapted, learnt.metadata.targets)
    for source, lines in enumerate(tests):
        for batch in batches(lines):
            for group in parts.add(source, batch):
                costs.add_test(*group)
    for batch in batches(keep):
        costs.add_keep(batch)
    costs.add_samples(sorted(i for i in fresh if i < len(base.pieces)))

    before, after, curve, targets = None, None, [], parts.targets()
    if whole := parts.whole():
        before, after, (first, excerpt) = whole.before, whole.after, targets[0]
        curve = _curve(base, adapted, learnt, len(fresh), excerpt, first.before, first.after)
    shown = fair_part(line for _, lines in targets for line in lines)
    shown = shown or [line for texts in (sample_lines(), prose_lines()) for lines in texts.values() for line in lines]
    samples = [
        Sample(direction=direction(line), before=segments(base, line), after=segments(adapted, line, fresh))
        for line in sentences(filter(matcher(own=learnt.metadata.targets).search, shown))
    ]
    found = {"sources": parts.sources(), "scripts": parts.scripts(), "curve": curve, "costs": costs.rows()}
    return Evaluation(before=before, after=after, targets=[part for part, _ in targets], samples=samples, **found)
