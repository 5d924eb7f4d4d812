"""The teacher has a, b, c and d. The student also has `ab`, `ac` and `abc`, and `dbc` without `db`."""

from math import log

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import module

torch = module("torch")
from tokengraft.distill.groups import Groups  # noqa: E402
from tokengraft.distill.shares import indicators, log_shares  # noqa: E402

A, B, C, D, AB, AC, ABC, DBC = range(8)
PARTS = {AB: [A, B], AC: [A, C], ABC: [A, B, C], DBC: [D, B, C]}
STUDENT = [0.05, 0.1, 0.1, 0.1, 0.2, 0.1, 0.15, 0.2]  # the group of `a` has 0.5
GUESS = [0.1, 0.6, 0.2, 0.1]  # the teacher's, at every place


def groups_of(*texts):
    groups = Groups(PARTS, {}, [], 8, torch.device("cpu"))
    groups.count_borders(texts)
    return groups


def divergence(groups, token, teacher, student=STUDENT, guess=GUESS):
    choices = [(0, *one) for one in groups.spellings.choices(token, teacher, 0, 0)]
    given = torch.tensor([student]).log(), torch.tensor(choices, dtype=torch.long).reshape(-1, 5)
    return groups.spellings.divergence(*given, lambda places: torch.tensor(guess).log().expand(len(places), -1)).item()


def kl(target, chances):
    return sum(p * log(p * sum(chances) / q) for p, q in zip(target, chances, strict=True) if p)


def test_each_choice_on_the_way_to_the_true_token_follows_the_teachers_next_guess():
    after_a, after_ab = kl([0.2, 0.6, 0.2], [0.05, 0.2 + 0.15, 0.1]), kl([0.8, 0.2], [0.2, 0.15])
    assert divergence(groups_of(), A, [A, D]) == pytest.approx(after_a, abs=1e-6)
    assert divergence(groups_of(), AC, [A, C, D]) == pytest.approx(after_a, abs=1e-6)
    assert divergence(groups_of(), AB, [A, B]) == pytest.approx(after_a + after_ab, abs=1e-6)
    assert divergence(groups_of(), B, [B, C]) == 0


def test_the_text_says_whether_its_own_next_part_joins_the_token_and_counts_say_it_for_the_others():
    groups, student = groups_of([AC] + [A, C] * 3), [0.05, 0.35, 0.1]  # `a` joins one `c` in four
    assert divergence(groups, A, [A, D]) == pytest.approx(kl([0.35, 0.6, 0.05], student))
    assert divergence(groups, AC, [A, C]) == pytest.approx(kl([0.2, 0.6, 0.2], student), abs=1e-6)
    assert divergence(groups, A, [A, C]) == pytest.approx(kl([0.4, 0.6, 0], student))


def test_a_prefix_that_is_no_token_has_no_choice_and_other_parts_have_no_teacher():
    spellings = groups_of().spellings
    assert [place for _, place, _, _ in spellings.choices(DBC, [A, D, B, C], 1, 100)] == [101]
    assert spellings.choices(DBC, [D, B, B], 0, 0) is None and spellings.choices(DBC, [D, B], 0, 0) is None


@given(st.lists(st.floats(0.05, 1), min_size=4, max_size=4), st.sampled_from([A, AB, AC, ABC]))
def test_the_student_that_writes_what_the_teacher_would_has_no_loss(weights, token):
    a, b, c, d = guess = [one / sum(weights) for one in weights]
    student = [a * (1 - b - c), b, c, d / 2, a * b * (1 - c), a * c, a * b * c, d / 2]
    read = [*PARTS.get(token, [token]), D]
    assert divergence(groups_of(), token, read, student, guess) == pytest.approx(0, abs=1e-5)


def test_kept_text_has_its_own_shares_of_the_groups_that_it_holds():
    groups = groups_of()
    found = log_shares(groups, [[[AB] * 68 + [A] * 10 + [DBC] * 9], [[A] * 99]]).exp()
    corpus, kept = (dict(zip(groups.members.tolist(), row, strict=True)) for row in found.tolist())
    assert [corpus[AB], corpus[AC], corpus[DBC]] == pytest.approx([68.5 / 80, 0.5 / 80, 0.95])
    assert [kept[AB], kept[DBC]] == pytest.approx([corpus[AB] / 100, corpus[DBC]])


def test_each_kind_of_text_has_a_direction_that_the_other_does_not_see():
    noise = torch.randn(2, 200, 16, generator=torch.Generator().manual_seed(0))
    states = noise + 20 * torch.eye(16)[0] + 10 * torch.eye(16)[1:3, None]
    torch.testing.assert_close(states.mean(1) @ indicators(list(states)).T, torch.eye(2), atol=0.1, rtol=0)
