"""Planning, capping and watching a run. The clock is the test's own: docs/benchmarks.md compares real times."""

import re
import time

import pytest
from small_models import contents
from support import module

from tokengraft import TokenizerManager, progress
from tokengraft.errors import TokengraftError


@pytest.fixture
def clock(monkeypatch):
    """A token of a step takes `rate` seconds, and nothing else takes any time."""
    module("accelerate")
    from tokengraft.distill import distilling, planning, training

    class Clock:
        now, rate, checking = 0.0, 0.01, 0.001

        def monotonic(self):
            return self.now

        perf_counter = monotonic

    clock, backward = Clock(), training.Training._backward

    def timed(self, examples):
        clock.now += clock.rate * sum(len(one.student) for one in examples)
        return backward(self, examples)

    monkeypatch.setattr(training.Training, "_backward", timed)
    monkeypatch.setattr(planning.Costs, "_time_check", lambda _: clock.checking)
    for one in (distilling, planning, training):
        monkeypatch.setattr(one, "time", clock)
    return clock


@pytest.mark.usefixtures("prefect_server")
def test_a_plan_tells_the_time_of_the_run_and_writes_nothing(cli, clock, distil, base, adapted, arabic, tmp_path):
    before, given = contents(adapted), ["--training-data", arabic, "--plan", "--store", tmp_path / "store"]
    plan = cli("distill", adapted, *given, "--tokens", 2000, "--json").json
    assert contents(adapted) == before and not list((tmp_path / "store").glob("training/*"))
    clock.now = 0
    assert distil(adapted, tokens=2000)["weights"]["distillation"]["tokens"] == pytest.approx(plan["tokens"], rel=0.1)
    assert plan["parts"]["training"] == pytest.approx(clock.now, rel=0.1)
    assert plan["seconds"] > plan["parts"]["training"] and plan["memory_bytes"] > 10**8

    said = cli("pipeline", "--original", base, "--grow", 30, *given, "--minutes", 0.5, "--output", tmp_path / "new")
    assert re.match(r"The run would train on [12],\d+ tokens", said.out) and not (tmp_path / "new").exists()
    manager = TokenizerManager(base, arabic, output_path=adapted)
    assert manager.distill(tokens=600, plan=True, measure_model=False)["parts"]["measuring"] == 0


@pytest.mark.parametrize("slowing", [1, 3])
def test_the_minutes_hold_and_the_rate_ends_low_even_if_the_steps_slow_down(
    clock, distil, adapted, monkeypatch, slowing
):
    from tokengraft.distill import training

    rates, rate_at = [], training.rate_at

    def noted(*given):
        clock.rate = 0.01 * slowing
        rates.append(rate_at(*given))
        return rates[-1]

    monkeypatch.setattr(training, "rate_at", noted)
    summary = distil(adapted, tokens=None, minutes=0.5, batch_tokens=64)["weights"]["distillation"]
    assert 26 < clock.now < 33 and rates[-1] < 0.3 * max(rates)
    assert summary["tokens"] == summary["curve"][-1]["tokens"] == pytest.approx(2500 / slowing, rel=0.2)


def test_a_resumed_run_keeps_the_budget_that_was_fitted_and_says_so(clock, distil, adapted, monkeypatch):
    from tokengraft.distill.training import Training

    step, labels = Training._step, []

    def stopping(self):
        if self.progress.step == 3 and clock.rate == 0.01:
            clock.rate = 0.001
            raise progress.Stopped
        step(self)

    monkeypatch.setattr(Training, "_step", stopping)
    with pytest.raises(progress.Stopped):
        distil(adapted, tokens=None, minutes=0.3)
    with progress.showing(lambda work: progress.in_lines(work, labels.append, 3600)):
        assert distil(adapted, tokens=None, minutes=0.3)["weights"]["distillation"]["tokens"] < 1800
    assert re.fullmatch(r"Distilling, resumed at step 3: [\d,]+ of 1,\d+ tokens, time left unknown.", *labels)


def test_too_few_minutes_are_refused_with_those_that_are_needed(clock, distil, adapted):
    clock.checking = 100
    with pytest.raises(TokengraftError, match=r"--minutes 1 leaves no time to train. Give over 4"):
        distil(adapted, minutes=1)


def test_an_expert_sets_the_rates_the_rank_and_the_batch_and_tensorboard_gets_the_losses(distil, adapted, tmp_path):
    module("tensorboard")
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    usual = distil(adapted, "usual")["weights"]["distillation"]
    assert not (tmp_path / "store/runs").exists()
    own = distil(adapted, lora_rank=2, batch_tokens=64, report_to="tensorboard")["weights"]["distillation"]
    assert own["steps"] >= 2 * usual["steps"] and own["trained_values"] < usual["trained_values"] / 1.5
    (folder,) = (tmp_path / "store/runs").iterdir()
    events = EventAccumulator(str(folder)).Reload()
    assert len(events.Scalars("loss/training")) == own["steps"]
    logged = [(one.step, pytest.approx(one.value)) for one in events.Scalars("loss/held_out")]
    assert logged == [(point["tokens"], point["held_out"]) for point in own["curve"]]

    def gain(summary):
        return summary["curve"][0]["held_out"] - summary["curve"][-1]["held_out"]

    assert gain(distil(adapted, "slow", rows_rate=1e-4, lora_rate=1e-5)["weights"]["distillation"]) < gain(usual) / 10


def test_options_that_cannot_work_are_refused_at_once(cli, tmp_path):
    for options, cause in [
        (["--report-to", "swanlab"], "pip install swanlab"),
        (["--rows-only", "--lora-rank", 4], "trains no LoRA"),
        (["--minutes", 0], "greater than 0"),
    ]:
        said = cli("distill", tmp_path, "--training-data", tmp_path, *options)
        assert said.status == 1 and cause in said.err


def test_a_line_of_progress_has_the_total_and_the_time_left():
    work = progress.Work("Distilling", 10_000, "tokens", earlier=1000, began=time.monotonic() - 600)
    work(1000)
    assert str(work) == "Distilling: 2,000 of 10,000 tokens, 1 h 20 min left."
