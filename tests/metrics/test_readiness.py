"""The one judgement of whether a model is ready."""

import pytest

from tokengraft.metrics.models import Quality, Score
from tokengraft.metrics.readiness import is_worse, judge, needs_new_index


def score(base, result, reach=0.0, lines=60):
    return Score(base=base, result=result, low=result - reach, high=result + reach, lines=lines)


def causal(digest="a", **changed):
    same = {name: score(0.5, 0.5) for name in ("plain", "english", "loops", "exact_copy", "look_up", "far_copy")}
    return Quality(kind="causal", digest=digest, scores=same | changed)


def test_better_bits_per_byte_do_not_make_up_for_loops():
    found = judge(causal(plain=score(1.937, 1.815, 0.02), loops=score(0.325, 0.625, 0.15)))
    assert not found.ready
    assert list(map(str, found.failed)) == ["Answers that loop: 32.5% -> 62.5% (+30.0 points; the bar is +7.5 points)"]


@pytest.mark.parametrize(
    ("found", "outcome"),
    [(score(0.5, 0.45), "passes"), (score(0.5, 0.44), "fails"), (score(0.5, 0.38, 0.11), "fails, perhaps by chance")],
)
def test_a_measure_fails_past_its_bar_however_few_its_cases(found, outcome):
    judged = judge(causal(exact_copy=found))
    assert {check.name: check.outcome for check in judged.checks}["exact_copy"] == outcome
    assert judged.ready == (outcome == "passes")


def test_what_was_not_measured_is_listed_and_only_the_users_own_data_may_lack():
    assert judge(causal()).ready
    assert judge(causal()).not_measured == ["translation (--translations)", "your own task (--questions)"]
    assert judge(causal(loops=score(0.5, 0.5, lines=5))).missing == ["open chat"]
    assert not judge(None).ready and not judge(Quality(measured=False)).ready
    short = causal()
    del short.scores["far_copy"]
    assert not judge(short).ready
    short.inapplicable = ["far_copy"]
    assert judge(short).ready and "long contexts" in judge(short).not_measured


def test_a_users_limit_is_strict_for_bits_per_byte_and_only_widens_the_other_bars():
    assert not judge(causal(plain=score(1, 1.03, 0.1)), 2).ready and judge(causal(plain=score(1, 1.019)), 2).ready
    assert judge(causal(loops=score(0.3, 0.35)), 0).ready
    assert [judge(causal(loops=score(0.3, 0.5)), percent).ready for percent in (2, 25)] == [False, True]


def test_the_worse_model_fails_more_or_else_loses_more_on_the_same_text():
    good, slightly = causal(plain=score(1, 0.9, 0.02)), causal(plain=score(1, 0.91, 0.02))
    looping = causal(plain=score(1, 0.8), loops=score(0.3, 0.6))
    assert is_worse(looping, good) and not is_worse(good, looping)
    assert is_worse(slightly, good) and not is_worse(good, slightly) and not is_worse(good, good)
    assert not is_worse(causal("b", plain=score(1, 0.91, 0.02)), good)
    assert is_worse(causal("b", plain=score(1, 0.96, 0.02)), good)
    assert not is_worse(None, good) and not is_worse(Quality(measured=False), good) and not is_worse(good, None)


def test_an_index_serves_only_if_search_in_it_holds():
    def needed(mrr, changed):
        return needs_new_index(Quality(scores={"mrr_base_index": score(0.585, mrr), "hits_changed": score(0, changed)}))

    assert [needed(0.58, 0.1), needed(0.555, 0.1), needed(0.58, 0.28)] == [False, True, True]
    assert needs_new_index(Quality()) is None
