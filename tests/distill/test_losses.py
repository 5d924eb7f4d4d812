"""A vocabulary of five: a, b, c and x are the teacher's. The student has `ab` in place of x, and `ac` appended."""

from math import log

import pytest
from support import module

torch = module("torch")
from tokengraft.distill.alignment import Example  # noqa: E402
from tokengraft.distill.collating import collate_causal  # noqa: E402
from tokengraft.distill.config import CONFIGS  # noqa: E402
from tokengraft.distill.groups import Groups  # noqa: E402
from tokengraft.distill.losses import bounded_state_loss, next_token_loss, span_means, state_loss, stray_byte_loss  # noqa: E402

A, B, C, AB, AC = range(5)
X = AB
STUDENT = [0.1, 0.2, 0.3, 0.3, 0.1]  # the group of `a` has 0.5


@pytest.fixture
def groups():
    return Groups({AB: [A, B], AC: [A, C]}, {X: C}, [], 5, torch.device("cpu"))


def loss_of(groups, true, ce_weight, teacher=(0.6, 0.3, 0.1, 0, 0)):
    """And its gradient by the logits."""
    logits = (torch.tensor([STUDENT]).log() + 3).requires_grad_()
    given = torch.tensor([teacher]), torch.tensor([true]), torch.tensor([ce_weight])
    loss = next_token_loss(logits.log_softmax(1), *given, groups).sum()
    return loss.item(), torch.autograd.grad(loss, logits)[0]


def test_the_teachers_mass_on_an_evicted_piece_goes_to_what_spells_it_now(groups):
    target = groups.from_teacher(torch.tensor([[0.4, 0.3, 0.1, 0.2]]).log(), [B])
    assert target[0].tolist() == pytest.approx([0.4, 0.3, 0.3, 0, 0])
    assert groups.agree(C, X) and groups.agree(AB, A) and not groups.agree(AB, B)


def test_what_would_have_merged_with_the_last_token_cannot_follow_it(groups):
    # `a` always runs on into `b`, 100 times. Before `c` it runs on 10 times, and ends 10 times.
    groups.count_borders([[AB] * 100 + [AC] * 10 + [A, C] * 10])
    after_a, after_b = groups.from_teacher(torch.tensor([[0.25, 0.25, 0.5, 0]] * 2).log(), [A, B])
    assert after_a.tolist() == pytest.approx([0.5, 0, 0.5, 0, 0], abs=0.002)
    assert after_b.tolist() == pytest.approx([0.25, 0.25, 0.5, 0, 0])


def test_the_loss_is_the_groups_divergence_plus_the_true_tokens_surprise_within_its_group(groups):
    to_teacher = 0.6 * log(0.6 / 0.5) + 0.3 * log(0.3 / 0.2) + 0.1 * log(0.1 / 0.3)
    assert loss_of(groups, AB, 0.0)[0] == pytest.approx(to_teacher - log(0.3 / 0.5))
    assert loss_of(groups, B, 0.0)[0] == pytest.approx(to_teacher, abs=1e-6)
    assert loss_of(groups, AB, 1.0)[0] == pytest.approx(-log(0.3))
    assert loss_of(groups, B, 0.5)[0] == pytest.approx((to_teacher - log(0.2)) / 2)


@pytest.mark.parametrize(
    ("fields", "weights"), [({}, [0, 0]), ({"true_from": 2}, [0, 0.4]), ({"untaught": True}, [1, 1])]
)
def test_the_true_token_weighs_as_its_text_says(groups, fields, weights):
    one = Example([C, AB, C], [C, A, B, C], [(1, 1), (2, 3), (3, 4)], **fields)
    batch = collate_causal([one], groups, CONFIGS["causal"], torch.device("cpu"))
    assert batch.ce_weights.tolist() == pytest.approx(weights)


def stray(groups, true):
    return stray_byte_loss(torch.tensor([STUDENT]).log(), torch.tensor([true]), groups).item()


def test_any_token_that_would_break_a_character_costs_its_probability():
    groups = Groups({AB: [A, B], AC: [A, C]}, {}, [B, AC], 5, torch.device("cpu"))  # as if those two began inside one
    assert stray(groups, A) == pytest.approx(STUDENT[B] + STUDENT[AC])
    assert stray(groups, B) == pytest.approx(STUDENT[A] + STUDENT[C] + STUDENT[AB])


@pytest.mark.parametrize(("alone", "cost"), [(0, STUDENT[A]), (50, 0)])
def test_half_a_letter_costs_its_probability_unless_the_text_has_it_alone(alone, cost):
    groups = Groups({AB: [A, B]}, {}, [B], 5, torch.device("cpu"))
    groups.count_borders([[AB] * 1000 + [A] * alone])
    assert stray(groups, AB) == pytest.approx(STUDENT[B] + cost)
    assert stray(groups, A) == pytest.approx(STUDENT[B])


def test_a_student_that_agrees_with_its_teacher_has_no_gradient(groups):
    assert loss_of(groups, B, 0.0, teacher=(0.5, 0.2, 0.3, 0, 0))[1].abs().max() < 1e-6


@pytest.mark.parametrize("true", range(5))
@pytest.mark.parametrize("hard", [0.0, 0.3, 1.0])
def test_the_gradient_is_that_of_the_plain_formula(groups, true, hard):
    logits, group = torch.tensor(STUDENT).log().requires_grad_(), torch.tensor([A, B, C, A, A])
    chances = logits.softmax(0)
    by_group = torch.zeros(3).index_add(0, group, chances)
    target = (1 - hard) * torch.tensor([0.6, 0.3, 0.1]) + hard * torch.eye(3)[group[true]]
    (-(target * by_group.log()).sum() - (chances[true] / by_group[group[true]]).log()).backward()
    torch.testing.assert_close(loss_of(groups, true, hard)[1][0], logits.grad)


def test_a_piece_that_the_teacher_cannot_read_is_learnt_from_the_text_alone():
    groups = Groups({3: [-1]}, {}, [], 4, torch.device("cpu"))
    assert not groups.agree(3, 0) and not groups.agree(3, 3)


def test_one_huge_state_pulls_no_harder_than_an_ordinary_one():
    student = torch.tensor([[1.5, 0], [300, 0]], requires_grad=True)
    loss = bounded_state_loss(student, torch.tensor([[1.0, 0]] * 2), torch.tensor([2.0, 1]))
    loss.backward()
    assert loss.item() == pytest.approx(2 * 0.25 + 1 + log(299**2))
    assert student.grad[:, 0].tolist() == pytest.approx([2, 2 / 299])


def test_states_are_compared_relative_to_the_teachers_norm():
    teacher, student = torch.tensor([[3.0, 4], [0, 2]]), torch.tensor([[3.0, 3], [2, 2]])
    assert state_loss(student, teacher) == pytest.approx(1 / 25 + 4 / 4)


def test_an_encoders_span_is_the_mean_of_its_tokens():
    states = torch.tensor([[1.0], [2], [4], [9]])
    assert span_means(states, torch.tensor([1, 4])).tolist() == [[1], [5]]
