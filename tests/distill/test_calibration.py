import pytest
from small_models import T5, llama, rows_that_differ


@pytest.fixture(autouse=True)
def few_steps(monkeypatch, small):
    """benchmarks/distilling.py measures at full size."""
    monkeypatch.setattr("tokengraft.distill.calibration.TOKENS", 500)


@pytest.mark.parametrize("tied", [False, True])
def test_steps_train_the_new_rows_and_nothing_else(cli, adapted, small, arabic, tmp_path, tied):
    base = llama(tmp_path / "base", small, "bfloat16", shard="300KB", tie_word_embeddings=tied)
    given = ("weights", adapted, "--checkpoint", base, "--no-measure-model", "--output", tmp_path / "fitted")
    summary = cli(*given, "--calibrate-steps", 10, "--training-data", arabic, "--json").json
    bits = summary["bits_per_byte"]
    assert bits.keys() == {"base", "before", "calibrated", "after"} and bits["after"] < bits["before"]
    assert (summary["steps"], summary["device"], len(summary["generated"])) == (10, "cpu", 6) and summary["test_bytes"]
    names = ["model.embed_tokens.weight"] if tied else ["model.embed_tokens.weight", "lm_head.weight"]
    differing = rows_that_differ(base, tmp_path / "fitted")
    assert {name: len(rows) for name, rows in differing.items()} == dict.fromkeys(names, 60)


def test_broken_text_is_warned_of_and_shown(cli, adapted, arabic, tmp_path, monkeypatch):
    written = iter([" sound", " bro\ufffdken"])  # by the base, then by the result
    monkeypatch.setattr("tokengraft.model.running.Model.continuations", lambda _, prompts, *__: [next(written)] * 6)
    result = cli("weights", adapted, "--output", tmp_path / "out", "--test-text", arabic)
    assert "after 6 of 6 prompts" in result.out and "is not valid UTF-8, unlike the base's" in result.out
    assert (tmp_path / "out/report.html").read_text().count("This is not valid UTF-8.") == 6


def test_what_cannot_be_calibrated_is_refused(cli, adapted, hub_model, shared, arabic, tmp_path):
    given = ("weights", adapted, "--output", tmp_path / "out", "--calibrate")
    assert "--training-data" in cli(*given).err
    refused = cli(*given, "--training-data", arabic, "--checkpoint", hub_model(T5))
    assert "T5ForConditionalGeneration is not" in refused.err
    assert "None of the new pieces" in cli(*given, "--training-data", shared / "corpora/keep/el.txt").err
    assert not (tmp_path / "out").exists()
