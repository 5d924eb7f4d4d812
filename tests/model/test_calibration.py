import pytest
from small_models import SMOL, T5, adapt, llama, rows_that_differ
from support import module

module("torch")
from tokengraft.distill import calibrating, fitting  # noqa: E402
from tokengraft.distill.fitting import LanguageModel  # noqa: E402
from tokengraft.model import comparing  # noqa: E402
from tokengraft.model.checkpoint import Checkpoint  # noqa: E402
from tokengraft.model.measuring import whole  # noqa: E402
from tokengraft.model.running import default_device  # noqa: E402
from tokengraft.vocab.scripts import scripts_in  # noqa: E402
from tokengraft.vocab.tokenizer_json import piece_bytes  # noqa: E402

UNMEASURED = ["--no-measure-model"]


@pytest.fixture(autouse=True)
def little_text(monkeypatch, request):
    module("torch").set_num_threads(1)
    monkeypatch.setattr(calibrating, "CALIBRATION_TOKENS", 700)
    monkeypatch.setattr(calibrating, "TEST_BYTES", 1000)
    if "hub_model" not in request.fixturenames:  # a random model has little to fit
        monkeypatch.setattr(fitting, "FIT_STEPS", 15)


def chance_of_invalid_utf8(model, tokenizer, lines):
    """For the next token, averaged over the text. A few sampled texts would change with the processor's rounding."""
    torch, chances = module("torch"), []
    pieces = tokenizer.convert_ids_to_tokens(range(len(tokenizer)))
    continues = torch.tensor([0x80 <= piece_bytes(piece)[0] < 0xC0 for piece in pieces])
    for line in lines:
        ids = tokenizer("\n" + line, return_tensors="pt")["input_ids"]
        with torch.no_grad():
            chances.append((model(ids).logits[0, :-1].softmax(1) * (continues != continues[ids[0, 1:], None])).sum(1))
    return torch.cat(chances).mean().item()


def test_smollm2_closes_much_of_the_gap_and_keeps_its_english(cli, hub_model, arabic, shared, tmp_path, monkeypatch):
    torch, transformers = module("torch"), module("transformers")
    monkeypatch.setattr(calibrating, "TEST_BYTES", 3000)  # they are read three times
    plain, fitted = adapt(hub_model(SMOL), arabic, tmp_path / "plain", "--grow", 300), tmp_path / "fitted"
    assert cli("weights", plain, *UNMEASURED).status == 0
    summary = cli(
        "weights", plain, "--output", fitted, "--calibrate", *UNMEASURED, "--training-data", arabic, "--json"
    ).json
    bits, samples = summary["bits_per_byte"], summary["generated"]
    assert [one["prompt"] for one in samples[-2:]] == comparing.ENGLISH
    assert all("Arabic" in scripts_in(one["adapted"]) for one in samples[:-2]) and samples[:-2]
    assert bits["before"] - bits["after"] > 0.4 * (bits["before"] - bits["base"]) > 0
    assert rows_that_differ(plain, fitted) == {"model.embed_tokens.weight": list(range(49152, 49452))}

    english = (shared / "corpora/keep/en.txt").read_text(encoding="utf-8")[:600]
    tokenizer = transformers.AutoTokenizer.from_pretrained(fitted)
    model = transformers.AutoModelForCausalLM.from_pretrained(fitted, dtype=torch.float32)
    ids = tokenizer(english, return_tensors="pt")["input_ids"]
    with torch.no_grad():
        logits = model(ids).logits[0, :-1]
    # The other rows are the base's, so the base's logits are the first 49,152.
    was, now = (torch.nn.functional.cross_entropy(part, ids[0, 1:]) for part in (logits[:, :49152], logits))
    assert now < 1.005 * was

    lines = arabic.read_text(encoding="utf-8").splitlines()[::80]
    assert chance_of_invalid_utf8(model, tokenizer, lines) < 0.003
    # The measure sees the fault: new rows that read as the first byte of a letter.
    model.get_input_embeddings().weight.data[49152:] = model.get_input_embeddings().weight[tokenizer.vocab["Ø"]]
    assert chance_of_invalid_utf8(model, tokenizer, lines[:1]) > 0.1


@pytest.mark.parametrize("tied", [False, True])
def test_steps_train_the_new_rows_and_nothing_else(cli, grown, small, arabic, tmp_path, tied):
    base = llama(tmp_path / "base", small, "bfloat16", shard="300KB", tie_word_embeddings=tied)
    given = ("weights", grown, "--checkpoint", base, "--output")
    assert cli(*given, tmp_path / "plain").status == 0
    summary = cli(
        *given, tmp_path / "fitted", "--calibrate-steps", 5, *UNMEASURED, "--training-data", arabic, "--json"
    ).json
    assert summary["bits_per_byte"]["after"] < summary["bits_per_byte"]["calibrated"]
    names = ["model.embed_tokens.weight", "lm_head.weight"][: 2 - tied]
    differing = rows_that_differ(tmp_path / "plain", tmp_path / "fitted")
    assert differing.keys() == set(names) and min(map(min, differing.values())) >= 8000


@pytest.mark.parametrize("tied", [False, True])
def test_the_new_rows_get_the_gradient_that_the_whole_matrix_would_give(small, tmp_path, tied):
    torch, folder = module("torch"), llama(tmp_path, small, tie_word_embeddings=tied)
    with whole(Checkpoint(str(folder))) as files:
        model, new = LanguageModel(files, "F32"), torch.tensor([7001, 12, 300], device=default_device())

    def backward():
        (batch,) = model.predict([[1, 12, 55, 300, 7001, 12], [1, 300, 9]])
        torch.nn.functional.cross_entropy(batch.logits, batch.targets).backward()

    with fitting._differentiable(model, new) as rows:
        backward()
    assert len(rows) == 2 - tied and all(parameter.grad is None for parameter in model.network.parameters())
    model.network.requires_grad_(True)
    backward()
    for role, copy in rows.items():
        assert copy.grad.abs().sum(1).all()
        torch.testing.assert_close(copy.grad, model.matrices[role].grad[new])


def test_text_starts_as_it_does_when_the_model_reads_it(hub_model, small, tmp_path):
    def start(name):
        checkpoint = Checkpoint(str(name))
        with whole(checkpoint) as files:
            return checkpoint.tokens.pieces[LanguageModel(files, "F32").windows(["Hello"])[0][0]]

    assert start(hub_model(SMOL)) == "Ċ"  # not <|im_start|>, which only a role's name follows
    assert start(llama(tmp_path, small)) == "<s>"


def test_broken_text_is_warned_of_and_shown(cli, grown, arabic, tmp_path, monkeypatch):
    written = iter([" sound", " bro\ufffdken"])  # by the base, then by the result
    monkeypatch.setattr(
        "tokengraft.model.comparing.continuations", lambda _, prompts, *__: [next(written)] * len(prompts)
    )
    result = cli("weights", grown, "--output", tmp_path / "out", "--calibrate", *UNMEASURED, "--training-data", arabic)
    assert "after 6 of 6 prompts" in result.out and "is not valid UTF-8, unlike the base's" in result.out
    assert (tmp_path / "out/report.html").read_text().count("This is not valid UTF-8.") == 6


def test_rows_that_calibration_made_worse_are_not_written(cli, grown, arabic, tmp_path, monkeypatch):
    def overshoot(model, ids, *_):
        model.matrices["output"][ids] *= 1000

    monkeypatch.setattr(calibrating, "fit_output_rows", overshoot)
    assert cli("weights", grown, "--output", tmp_path / "plain").status == 0
    result = cli(
        "weights", grown, "--output", tmp_path / "fitted", "--calibrate", *UNMEASURED, "--training-data", arabic
    )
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
    fitted, measured = calibrating.split_text(lines, (), 0)
    assert fitted and measured and set(fitted).isdisjoint(measured)
    assert calibrating.split_text(reversed(lines), (), 0) == (fitted, measured)
