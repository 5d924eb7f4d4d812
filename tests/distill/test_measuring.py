"""The comparison of a model with its base."""

import json
import math
import shutil

import numpy as np
import pytest
from small_models import SMOL, tiny
from support import EXAMPLES, module

from tokengraft.metrics.intervals import paired
from tokengraft.metrics.models import Quality, Score
from tokengraft.model.checkpoint import Checkpoint
from tokengraft.model.measuring import excess_loss, not_measured, whole

torch = module("torch")


@pytest.fixture
def parallel(shared, tmp_path):
    for name in ("ar", "en"):
        lines = (shared / f"corpora/parallel/{name}.txt").read_bytes().splitlines(keepends=True)
        (tmp_path / f"{name}.txt").write_bytes(b"".join(lines[:5]))
    return tmp_path / "ar.txt", tmp_path / "en.txt"


def test_bits_per_byte_are_what_transformers_gives(cli, hub_model, parallel, tmp_path):
    transformers = module("transformers")
    base = tiny(tmp_path / "base", hub_model(SMOL), "LlamaForCausalLM")
    other = tiny(tmp_path / "other", SMOL, "LlamaForCausalLM", hidden_size=32)
    given = "--test-text", parallel[0], "--models", "--translations", parallel[1], "--lines", 5, "--json"
    _, ours, itself = cli("evaluate", "--tokenizer", base, other, base, *given).json["results"]
    arabic, english = (path.read_text().splitlines() for path in parallel)
    model, tokenizer = (
        transformers.LlamaForCausalLM.from_pretrained(other),
        transformers.AutoTokenizer.from_pretrained(other),
    )

    def bits(prompts, lines):
        total = 0
        for prompt, line in zip(prompts, lines, strict=True):
            before, scored = tokenizer.encode("\n" + prompt), tokenizer.encode(line)
            labels = torch.tensor([[-100] * len(before) + scored])
            total += model(torch.tensor([before + scored]), labels=labels).loss.item() * len(scored)
        return total / math.log(2) / sum(len(line.encode()) for line in lines)

    expected = {
        "plain": bits([""] * 5, arabic),
        "translation": bits([f"English: {line}\nTranslation:\n" for line in english[:3]], arabic[:3]),
        "english": bits([""] * 3, english[:3]),
    }
    scores = ours["quality"]["scores"]
    assert {name: scores[name]["result"] for name in expected} == pytest.approx(expected, abs=1e-3)
    assert scores["plain"]["low"] < scores["plain"]["result"] < scores["plain"]["high"]
    assert scores["chat_agreement"]["result"] < 0.1
    assert all(one["base"] == one["result"] == one["low"] for one in itself["quality"]["scores"].values())
    assert scores.keys() >= {"loops", "ends", "exact_copy", "look_up", "far_copy", "from_english", "into_english"}
    assert scores["lost_at_the_start"]["lines"] >= 5


def test_a_first_token_that_spoils_the_whole_line_is_found(hub_model):
    from tokengraft.model.comparing import lost_at_the_start
    from tokengraft.model.running import Model

    lines = [
        f"{name} man went to the station in the morning, and waited there for the train to London."
        for name in ("One", "A")
    ]
    with whole(Checkpoint(hub_model(SMOL))) as files:
        model = Model(files, "causal", torch.device("cpu"), torch.float32)
    assert lost_at_the_start(model, [*lines, "a"]) == [False] * 3
    (first,), given = model.tokens.encode(["A"]), []

    def as_any_other_token(_, __, made):
        """In these layers SmolLM2 sets its first token's states apart."""
        made[given[0][:, 0] == first[0], 0] = 0

    model.network.get_input_embeddings().register_forward_pre_hook(lambda _, ids: given.insert(0, ids[0]))
    for layer in (2, 11):
        model.network.model.layers[layer].mlp.register_forward_hook(as_any_other_token)
    assert lost_at_the_start(model, lines) == [False, True]


def test_an_interval_holds_the_true_difference_about_as_often_as_it_says():
    draw, held = np.random.default_rng(0), 0
    for _ in range(200):
        base = draw.normal(10, 3, 50)
        score = paired(base, base + draw.normal(1, 1, 50), np.ones(50))
        held += score.low <= score.base + 1 <= score.high
    assert 180 <= held <= 197


def test_a_trimmed_model_is_compared_by_pieces(cli, prefect_server, base, tmp_path):
    given = "--original", base, "--keep-languages", "Latin", "--weights", "--output", tmp_path / "small", "--json"
    assert cli("trim", *given).json["quality"]["scores"]["english"]["lines"] == 6
    text = tmp_path / "text.txt"
    text.write_text("The weather is fine today.\nSo we shall walk.\n")
    result = cli("evaluate", "--tokenizer", base, tmp_path / "small", "--test-text", text, "--models", "--json")
    scores = result.json["results"][1]["quality"]["scores"]
    assert scores["plain"]["result"] < scores["plain"]["base"] and scores["chat_agreement"]["result"] > 0.5


def test_weights_says_what_it_measured_or_why_not(cli, base, adapted, tmp_path, monkeypatch):
    def said(*more, folder=adapted):
        result = cli("weights", folder, "--output", tmp_path / "out", *more)
        return result.out + result.err

    assert "measured on model-written Arabic." in said()
    assert "measured on the test text." in said("--test-text", EXAMPLES / "arabic.txt")
    assert "not measured: it was turned off" in said("--no-measure-model")
    assert "needs the model to be measured" in said("--no-measure-model", "--max-model-loss", 1)
    classifier = tiny(tmp_path / "classifier", base, "BertForSequenceClassification")
    assert "not measured: BertForSequenceClassification is not a causal" in said("--checkpoint", classifier)
    with monkeypatch.context() as patch:
        patch.setattr("tokengraft.model.comparing.continuations", lambda *_: {}["cache"])
        assert "not measured: it fails when it runs (KeyError" in said()
    shutil.rmtree(tmp_path / "out")

    monkeypatch.setattr("tokengraft.model.kinds.available_memory", lambda: 10**9)
    monkeypatch.setattr("torch.cuda.mem_get_info", lambda *_: (10**9, 0))
    assert "--max-model-loss cannot measure" in said("--max-model-loss", 50) and not (tmp_path / "out").exists()
    assert "not measured: it is too large for this machine" in said() and (tmp_path / "out/config.json").exists()
    monkeypatch.setattr("tokengraft.model.kinds.find_spec", lambda name: None)
    assert "not measured: torch is not installed" in said()


def loaded(folder):
    from tokengraft.model.running import Model

    with whole(Checkpoint(str(folder))) as files:
        return Model(files, "causal", torch.device("cpu"), torch.float32)


def test_text_starts_as_it_does_when_the_model_reads_it(hub_model, base, tmp_path):
    def start(folder):
        model = loaded(folder)
        return [model.tokens.pieces[i] for i in model.start]

    # Not <|im_start|>, which only a role's name follows.
    assert start(tiny(tmp_path, hub_model(SMOL), "LlamaForCausalLM")) == ["Ċ"]
    assert start(base) == ["<s>"]


def test_translations_must_go_line_for_line(cli, base, parallel):
    parallel[1].write_text("One line.\n")
    given = "evaluate", "--tokenizer", base, base, "--test-text", parallel[0], "--translations", parallel[1]
    assert "has 1 lines and the test text 5" in cli(*given, "--models").err
    assert "Add --models" in cli(*given).err


def quality(**results):
    held = dict.fromkeys(["loops", "exact_copy", "look_up", "far_copy", "query_cosine"], 1)
    scores = {name: Score(base=1, result=x, low=x, high=x, lines=50) for name, x in (held | results).items()}
    return Quality(scores=scores)


def test_the_limit_passes_only_a_model_that_is_ready():
    assert excess_loss(quality(plain=1.019, english=0.9, copy=9), 2) is None
    assert "language: 1.000 -> 1.021 (+2.1%; the bar is +2.0%)" in excess_loss(quality(plain=1.021, english=1), 2)
    assert "English: 1.000 -> 1.030" in excess_loss(quality(plain=0.9, english=1.03), 2)
    assert "copied exactly: 100.0% -> 80.0%" in excess_loss(quality(plain=0.9, exact_copy=0.8), 2)
    assert "vectors: 1.0000 -> 0.9700" in excess_loss(quality(cosine=0.97), 2)
    assert excess_loss(quality(cosine=0.99), 2) is None
    assert "not measured" in excess_loss(not_measured("it is too large"), 99)
    assert "too few cases: the target language" in excess_loss(quality(english=1), 99)
    assert excess_loss(not_measured("it is too large"), None) is None


def test_a_line_past_the_context_is_scored_whole(base):
    from tokengraft.model.comparing import bits, bits_of_parts

    model, line = loaded(base), "The ferry to the island leaves at noon on most days of the week. " * 8
    (total,) = bits(model, [""], [line], lambda _: None)
    assert sum(bits_of_parts(model, "", [line[:99], line[99:]])) == pytest.approx(total)
    assert bits_of_parts(model, line[:64], [line[64:]]) == pytest.approx(bits(model, [line[:64]], [line[64:]], print))
    model.limit = 20
    assert bits(model, [""], [line], lambda _: None)[0] == pytest.approx(total, rel=0.003)


def test_a_model_that_loops_is_not_ready_and_no_file_quotes_the_text(cli, base, adapted, arabic, tmp_path, monkeypatch):
    from tokengraft.model.generating import Written

    def generate(model, prompts, *_, **__):
        """The base answers in 300 characters or fewer. The result, whose tokens are longer, goes on."""
        is_base = len(model.tokens.encode(["في المدينة"])[0]) == len(loaded_base.tokens.encode(["في المدينة"])[0])
        return [Written("نعم، هذا صحيح." if is_base else "أنا متأكد من أنني " * 30, True, "")] * len(prompts)

    loaded_base = loaded(base)
    monkeypatch.setattr("tokengraft.model.causal.generate", generate)
    given = "weights", adapted, "--output", tmp_path / "out", "--test-text", arabic, "--max-model-loss"
    refused = cli(*given, 50)
    assert "Answers that loop: 0.0% -> 100.0%" in refused.err and "Answers that end: 100.0% -> 0.0%" in refused.err
    assert not (tmp_path / "out").exists()
    assert cli(*given, 100).out.startswith("Not ready: Answers that loop")
    written = {name: (tmp_path / "out" / name).read_text() for name in ("report.html", "report.json", "README.md")}
    assert "**Not ready.** Answers that loop" in written["README.md"] and "How it answers" in written["report.html"]
    everything = "".join(written.values()) + str(json.loads(written["report.json"]))
    assert not [line for line in arabic.read_text().splitlines() if line[:25] in everything]


def test_broken_text_is_warned_of_and_shown(cli, adapted, arabic, tmp_path, monkeypatch):
    written = iter([" sound", " bro\ufffdken"])  # by the base, then by the result
    monkeypatch.setattr("tokengraft.model.comparing.continuations", lambda _, prompts, *__: [next(written)] * 6)
    result = cli("weights", adapted, "--output", tmp_path / "out", "--test-text", arabic)
    assert result.out.startswith("Not ready: Sampled texts with a new fault: 0.0% -> 100.0%")
    assert "after 6 of 6 prompts" in result.out and "is not valid UTF-8, unlike the base's" in result.out
    assert (tmp_path / "out/report.html").read_text().count("This is not valid UTF-8.") == 6
