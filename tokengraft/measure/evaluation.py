"""A graft before and after: on the test text, at smaller budgets, and on everyone else's text."""

from collections.abc import Iterable, Sequence

from tokengraft.graft.promises import changed_ids
from tokengraft.learn.learnt import Learnt, base_for
from tokengraft.measure.costs import Costs
from tokengraft.measure.excerpts import direction, fair_part, segments, sentences
from tokengraft.measure.metrics import Tally, batches
from tokengraft.measure.models import CurvePoint, Evaluation, Metrics, Sample
from tokengraft.progress import working
from tokengraft.vocab.samples import sample_lines
from tokengraft.vocab.scripts import matcher
from tokengraft.vocab.vocabulary import Vocabulary

_BUDGETS = (16, 8, 4, 2)  # as divisors of the slots used, since most of the gain comes early


def _curve(
    base: Vocabulary,
    adapted: Vocabulary,
    learnt: Learnt,
    slots: int,
    part: Sequence[str],
    before: Metrics,
    after: Metrics,
) -> list[CurvePoint]:
    """Fertility with the first so many pieces. The part tells what share of the whole text's gain each budget has."""

    def tokens(vocabulary: Vocabulary) -> int:
        return sum(map(len, vocabulary.encode(part)))

    budgets = sorted({n for divisor in _BUDGETS if (n := slots // divisor) >= max(1, learnt.metadata.required)})
    most, fewest, fertility = tokens(base), tokens(adapted), {0: before.fertility}
    # Pieces come best first, and the few that are evicted for them do not show in the target's text.
    small = base_for(base, learnt.metadata).sufficient_for(part)
    with working("Trying smaller budgets", len(budgets)) as advance:
        for budget in budgets if most != fewest else ():
            share = (most - tokens(small.extended(learnt.pieces[:budget]))) / (most - fewest)
            fertility[budget] = before.fertility - share * (before.fertility - after.fertility)
            advance(1)
    return [CurvePoint(slots=n, fertility=value) for n, value in (fertility | {slots: after.fertility}).items()]


def evaluate_graft(
    base: Vocabulary,
    adapted: Vocabulary,
    learnt: Learnt,
    *,
    grow: int = 0,
    test: Iterable[str] = (),
    keep: Iterable[str] = (),
) -> Evaluation:
    """Each text is read once. With no test text, `before` and `after` are None, and the samples are built-in ones."""
    fresh, costs = set(changed_ids(base, adapted)), Costs(base, adapted, learnt.metadata)
    encoders = base, adapted
    old, new = map(Tally, encoders)
    part: list[str] = []
    for batch in batches(test):
        costs.add_test(batch, old.add(batch), new.add(batch))
        part = fair_part(part + batch)
    for batch in batches(keep):
        costs.add_keep(batch)
    costs.add_samples(sorted(i for i in fresh if i < len(base.pieces)))

    before, after, curve = None, None, []
    if part:
        before, after = old.metrics(), new.metrics()
        curve = _curve(base, adapted, learnt, len(fresh), part, before, after)
    shown = part or [line for lines in zip(*sample_lines().values(), strict=True) for line in lines]
    samples = [
        Sample(direction=direction(line), before=segments(encoders[0], line), after=segments(encoders[1], line, fresh))
        for line in sentences(filter(matcher(own=learnt.metadata.targets).search, shown))
    ]
    return Evaluation(before=before, after=after, curve=curve, costs=costs.rows(), samples=samples)
