import json
import re
from collections import Counter

import pytest
from ranked_bases import small_qwen
from small_models import T5, adapt, add_tensor, contents, editing, llama, rows_that_differ, tensors, tiny
from support import module

from tokengraft.errors import TokengraftError


def gain(report):
    summary = report["weights"]["distillation"]
    best = next(point for point in summary["curve"] if point["tokens"] == summary["best_tokens"])
    return summary["curve"][0]["held_out"] - best["held_out"]


def test_one_merged_folder_in_the_bases_layout_and_types(cli, distil, base, adapted, tmp_path):
    report, out = distil(adapted, measure_model=True), tmp_path / "out"
    assert gain(report) > 0 and 700 <= report["weights"]["distillation"]["tokens"] < 800
    assert {name for name in contents(out) if "safetensors" in name} == {
        n for n in contents(base) if "safetensors" in n
    }
    assert {name: (one.shape, one.dtype) for name, one in tensors(out).items()} == {
        name: (one.shape, one.dtype) for name, one in tensors(base).items()
    }
    assert len(rows_that_differ(base, out)) == 2 + 5
    assert cli("verify", out, "--original", base).status == 0
    assert report["quality"]["scores"].keys() >= {"plain", "far_copy", "english", "loops", "ends", "exact_copy"}
    assert "lost_at_the_start" not in report["quality"]["scores"]  # its tokenizer adds a start token
    page = (out / "report.html").read_text()
    assert "outputs move for English too" in page and 'id="training-plot"' in page and "starting point" not in page
    assert not list((tmp_path / "store/training").iterdir())

    before = contents(out)
    assert f"is in {out}.new-1" in cli("weights", out, "--no-measure-model").out
    assert contents(out) == before


@pytest.mark.parametrize("tied", [False, True])
def test_rows_only_leaves_every_other_value(distil, small, adapted, tmp_path, tied):
    model = llama(tmp_path / "base", small, "bfloat16", tie_word_embeddings=tied)
    report = distil(adapted, checkpoint=str(model), rows_only=True)
    names = ["model.embed_tokens.weight"] if tied else ["model.embed_tokens.weight", "lm_head.weight"]
    assert rows_that_differ(model, tmp_path / "out") == dict.fromkeys(names, report["new_ids"])
    assert gain(report) > 0 and "English too" not in (tmp_path / "out/report.html").read_text()
    loaded = module("transformers").AutoModelForCausalLM.from_pretrained(tmp_path / "out")
    assert (loaded.lm_head.weight is loaded.model.embed_tokens.weight) == tied


@pytest.fixture(scope="module")
def vocabularies(hub_model, qwen_ranks, base, shared, tmp_path_factory):
    from tokenizers import BertWordPieceTokenizer

    folder = tmp_path_factory.mktemp("vocabularies")
    # The library's own trainer gives another vocabulary in each process.
    text = " ".join((shared / "corpora/parallel" / name).read_text("utf-8") for name in ("en.txt", "ar.txt"))
    letters = sorted(set("".join(text.split())))
    words = [word for word, _ in Counter(re.findall(r"\w{2,}", text)).most_common(400)]
    pieces = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *letters, *(f"##{one}" for one in letters), *words]
    (folder / "wordpiece").mkdir()
    wordpiece = BertWordPieceTokenizer({piece: i for i, piece in enumerate(pieces)}, lowercase=False)
    wordpiece.save(str(folder / "wordpiece/tokenizer.json"))
    byte_level = small_qwen(qwen_ranks, folder / "qwen")
    return {"bpe": base, "unigram": hub_model(T5), "byte-level": byte_level, "wordpiece": folder / "wordpiece"}


@pytest.mark.parametrize(
    ("kind", "architecture", "text", "options"),
    [
        (
            "bpe",
            "LlamaForCausalLM",
            "parallel/ar.txt",
            ["--phrases", "--replacement-languages", "CJK_merged", "--vocab-size", 150],
        ),
        ("byte-level", "GPT2LMHeadModel", "small/ta.test.txt", ["--join-marks", "--add-special-tokens", "<|call|>"]),
        ("unigram", "LlamaForCausalLM", "parallel/ar.txt", []),  # T5 has no Arabic letters
        ("unigram", "RobertaForMaskedLM", "parallel/fi.txt", []),
        ("wordpiece", "BertForMaskedLM", "parallel/ar.txt", []),
    ],
)
def test_every_kind_of_vocabulary(cli, distil, vocabularies, shared, tmp_path, kind, architecture, text, options):
    model = tiny(tmp_path / "base", vocabularies[kind], architecture)
    if architecture == "RobertaForMaskedLM":
        with editing(model / "tokenizer_config.json") as config:
            config["mask_token"] = "<extra_id_0>"
    if architecture == "LlamaForCausalLM":  # with no bias and no shared direction, it could not learn what is common
        rows = tensors(model)["model.embed_tokens.weight"]
        add_tensor(model, "model.embed_tokens.weight", rows + 0.4)
    corpus = tmp_path / "corpus.txt"
    corpus.write_bytes(b"".join((shared / "corpora" / text).read_bytes().splitlines(keepends=True)[:200]))
    tokenizer = adapt(model, corpus, tmp_path / "adapted", "--grow", 100, *options)
    report = distil(tokenizer, training_data=[str(corpus)], tokens=2000)

    assert gain(report) > 0
    assert (verdict := cli("verify", tmp_path / "out", "--original", model)).status == 0, verdict.out


def test_a_sentence_model_comes_closer_to_its_base(cli, distil, vocabularies, arabic, tmp_path):
    library = module("sentence_transformers")
    encoder = tiny(tmp_path / "encoder", vocabularies["wordpiece"], "BertModel", initializer_range=0.02)
    # Random positions would drown the tokens, and those past a training text's end would be noise.
    positions = "embeddings.position_embeddings.weight"
    add_tensor(encoder, positions, tensors(encoder)[positions] * 0)
    (encoder / "tokenizer_config.json").write_text('{"tokenizer_class": "BertTokenizer", "do_lower_case": false}')
    library.SentenceTransformer(str(encoder)).save(str(tmp_path / "base"), create_model_card=False)
    tokenizer = adapt(tmp_path / "base", arabic, tmp_path / "adapted", "--grow", 100)
    before = cli("weights", tokenizer, "--test-text", arabic, "--max-model-loss", 100, "--json").json["quality"]
    after = distil(tokenizer, tokens=5000, test_text=[str(arabic)], measure_model=True)["quality"]
    assert after["scores"]["cosine"]["result"] > before["scores"]["cosine"]["result"]

    lines = arabic.read_text().splitlines()[::8]
    was, now = (library.SentenceTransformer(str(tmp_path / name)).encode(lines) for name in ("base", "out"))
    cosines = library.util.pairwise_cos_sim(was, now)
    assert after["scores"]["cosine"]["result"] == pytest.approx(cosines.mean().item(), abs=1e-3)
    assert after["scores"]["cosine"]["worst"] == pytest.approx(cosines.min().item(), abs=1e-3)


def test_a_training_that_only_does_harm_writes_the_start(cli, distil, adapted, tmp_path, monkeypatch):
    monkeypatch.setattr("tokengraft.distill.training.rate_at", lambda *_: -5)
    report = distil(adapted)
    assert "the averaged rows were kept" in report["weights"]["notes"][0]
    assert cli("weights", adapted, "--output", tmp_path / "start", "--no-measure-model").status == 0
    assert rows_that_differ(tmp_path / "start", tmp_path / "out") == {}


def test_what_cannot_be_distilled_is_refused_with_its_cause(distil, base, adapted, vocabularies, shared, tmp_path):
    def refusal(folder=adapted, **options):
        with pytest.raises(TokengraftError) as raised:
            distil(folder, **options)
        assert not (tmp_path / "out").exists()
        return str(raised.value)

    classifier = tiny(tmp_path / "classifier", base, "BertForSequenceClassification")
    assert "BertForSequenceClassification is not one" in refusal(checkpoint=str(classifier), training_data=["./absent"])
    (few := tmp_path / "few.txt").write_text("قال الرئيس في بيان\nوأضاف أن الحكومة\n")
    assert "Too little text" in refusal(training_data=[str(few)])
    assert "None of the new pieces" in refusal(training_data=[str(shared / "corpora/keep/en.txt")])
    assert "dozens of times over" in refusal(tokens=10**8)
    assert "nothing to distil" in refusal(base, checkpoint=str(base))

    blind = tiny(tmp_path / "blind", vocabularies["wordpiece"], "BertForMaskedLM")
    tigrinya = shared / "corpora/small/ti.test.txt"
    assert "nothing to teach" in refusal(
        adapt(blind, tigrinya, tmp_path / "ti", "--grow", 300), training_data=[str(tigrinya)]
    )


def test_a_loss_that_is_not_finite_and_a_lack_of_memory_are_clear_errors(distil, small, adapted, tmp_path, monkeypatch):
    from small_models import add_tensor

    broken = llama(tmp_path / "broken", small)
    add_tensor(broken, "model.norm.weight", tensors(broken)["model.norm.weight"] * float("nan"))
    with pytest.raises(TokengraftError, match="not finite"):
        distil(adapted, checkpoint=str(broken))
    monkeypatch.setattr("tokengraft.distill.training.Training._step", lambda _: module("torch").empty(2**50))
    with pytest.raises(TokengraftError, match="ran out of memory"):
        distil(adapted)
    monkeypatch.setattr("tokengraft.model.kinds.available_memory", lambda: 10**8)
    monkeypatch.setattr("torch.cuda.mem_get_info", lambda *_: (10**8, 0))
    with pytest.raises(TokengraftError, match=r"needs about 0\.5 GB of memory, and 0\.1 GB are free"):
        distil(adapted)
    assert not (tmp_path / "out").exists()


def test_the_users_chats_are_trained_on_in_the_bases_template(distil, adapted, arabic, tmp_path, monkeypatch):
    from tokengraft.distill.training import Training

    lines, read, step = arabic.read_text().splitlines(), [], Training._step
    turns = [[{"from": "human", "value": f"Nr. {n}"}, {"from": "gpt", "value": lines[n][:15]}] for n in range(30)]
    (chats := tmp_path / "chats.json").write_text(json.dumps([{"conversations": one} for one in turns]))

    def noted(self):
        read.extend(self.data.steps[self.progress.step])
        step(self)

    monkeypatch.setattr(Training, "_step", noted)
    distil(adapted, chats=[str(chats)], max_length=48)
    own = [one for one in read if re.fullmatch(r"\[INST\] Nr. \d+ \[/INST\]\[INST\] .+ \[/INST\]", one.text)]
    assert 0.3 < sum(len(one.ids) for one in own) / 700 < 0.5


def test_no_line_that_is_measured_on_is_trained_on(arabic, shared, tmp_path):
    from tokengraft.corpus.stages import list_files
    from tokengraft.model.lines import Lines
    from tokengraft.model.stages import choose_text
    from tokengraft.settings.corpus import ReadOptions
    from tokengraft.storage.store import Store

    store = Store(str(tmp_path))
    corpus = list_files(store, [str(arabic)], ReadOptions())
    for test in (None, corpus):
        text = choose_text(store, corpus, test, None, corpus, train=True, thorough=True)
        measured = Lines.model_validate_json(store.read(text.lines)).every_line()
        trained = "\n".join(json.loads(store.read(text.passages)) + json.loads(store.read(text.keep)))
        assert len(measured) >= 35 and trained.count("\n") > 350  # pages take much of so short a text
        assert not [line for line in measured if len(line) > 40 and line in trained]
