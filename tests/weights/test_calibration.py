import pytest
from small_models import SMOL, T5, adapt, llama, tensors
from support import module

module("torch")
from tokengraft.weights import calibrate  # noqa: E402


@pytest.fixture(autouse=True)
def little_text(monkeypatch):
    """benchmarks/embeddings.py measures at full size."""
    module("torch").set_num_threads(1)
    monkeypatch.setattr(calibrate, "CALIBRATION_TOKENS", 700)
    monkeypatch.setattr(calibrate, "TEST_BYTES", 1000)


def rows_that_differ(first, second):
    before, after = tensors(first), tensors(second)
    rows = {
        name: (tensor != after[name]).reshape(len(tensor), -1).any(1).nonzero()[:, 0] for name, tensor in before.items()
    }
    return {name: found.tolist() for name, found in rows.items() if len(found)}


def test_smollm2_closes_much_of_the_gap_and_keeps_its_english(cli, hub_model, arabic, shared, tmp_path):
    torch, transformers = module("torch"), module("transformers")
    plain, fitted = adapt(hub_model(SMOL), arabic, tmp_path / "plain", "--grow", 300), tmp_path / "fitted"
    assert cli("weights", plain).status == 0
    bits = cli("weights", plain, "--output", fitted, "--calibrate", "--training-data", arabic, "--json").json[
        "bits_per_byte"
    ]
    assert bits["before"] - bits["after"] > 0.4 * (bits["before"] - bits["base"]) > 0
    assert rows_that_differ(plain, fitted) == {"model.embed_tokens.weight": list(range(49152, 49452))}

    english = (shared / "corpora/keep/en.txt").read_text(encoding="utf-8")[:600]
    ids = transformers.AutoTokenizer.from_pretrained(fitted)(english, return_tensors="pt")["input_ids"]
    with torch.no_grad():
        logits = transformers.AutoModelForCausalLM.from_pretrained(fitted, dtype=torch.float32)(ids).logits[0, :-1]
    # The other rows are the base's, so the base's logits are the first 49,152.
    was, now = (torch.nn.functional.cross_entropy(part, ids[0, 1:]) for part in (logits[:, :49152], logits))
    assert now < 1.005 * was


@pytest.mark.parametrize("tied", [False, True])
def test_steps_train_the_new_rows_and_nothing_else(cli, grown, small, arabic, tmp_path, tied):
    base = llama(tmp_path / "base", small, "bfloat16", shard="300KB", tie_word_embeddings=tied)
    given = ("weights", grown, "--checkpoint", base, "--output")
    assert cli(*given, tmp_path / "plain").status == 0
    summary = cli(*given, tmp_path / "fitted", "--calibrate-steps", 5, "--training-data", arabic, "--json").json
    assert summary["bits_per_byte"]["after"] < summary["bits_per_byte"]["calibrated"]
    names = ["model.embed_tokens.weight", "lm_head.weight"][: 2 - tied]
    differing = rows_that_differ(tmp_path / "plain", tmp_path / "fitted")
    assert differing.keys() == set(names) and min(map(min, differing.values())) >= 8000


def test_rows_that_calibration_made_worse_are_not_written(cli, grown, arabic, tmp_path, monkeypatch):
    def overshoot(model, ids, *_):
        model.matrices["output"][ids] *= 1000

    monkeypatch.setattr(calibrate, "fit_output_rows", overshoot)
    assert cli("weights", grown, "--output", tmp_path / "plain").status == 0
    result = cli("weights", grown, "--output", tmp_path / "fitted", "--calibrate", "--training-data", arabic)
    assert "the averaged rows were kept" in result.out
    assert rows_that_differ(tmp_path / "plain", tmp_path / "fitted") == {}


def test_what_cannot_be_calibrated_is_refused(cli, grown, hub_model, shared, arabic, tmp_path):
    given = ("weights", grown, "--output", tmp_path / "out", "--calibrate")
    assert "--training-data" in cli(*given).err
    assert (
        "T5ForConditionalGeneration is not" in cli(*given, "--training-data", arabic, "--checkpoint", hub_model(T5)).err
    )
    assert "None of the new pieces" in cli(*given, "--training-data", shared / "corpora/keep/el.txt").err
    assert not (tmp_path / "out").exists()


def test_the_text_measured_on_is_never_fitted_to():
    lines = [f"line {n} " * (1 + n % 90) for n in range(500)]
    fitting, measuring = calibrate.split_text(lines, (), 0)
    assert fitting and measuring and set(fitting).isdisjoint(measuring)
    assert calibrate.split_text(reversed(lines), (), 0) == (fitting, measuring)
