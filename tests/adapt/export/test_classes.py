"""A result does all that its base's AutoTokenizer does, on text outside the target, on transformers 5 and 4."""

import json
import shutil
import subprocess
import sys

import pytest
import transformers
from class_bases import configured, fairseq, from_hub, llama_class
from grafting import ARABIC, lines_of
from ranked_bases import json_ids, notes
from small_models import SMOL, XLMR, adapt, cut_down, editing
from support import ROOT, program
from transformers import AutoTokenizer
from transformers.models.auto.tokenization_auto import MODELS_WITH_INCORRECT_HUB_TOKENIZER_CLASS as OVERRULED
from transformers.models.auto.tokenization_auto import TOKENIZER_MAPPING_NAMES

from tokengraft.vocab.export.classes import FORCED_CLASSES, STAND_INS, loaded_class

FLAN, ROBERTA, GPT2 = "google/flan-t5-small", "FacebookAI/roberta-base", "openai-community/gpt2"
HUB = {"t5": FLAN, "roberta": ROBERTA, "gpt2": GPT2, "smol": SMOL, "bert": "google-bert/bert-base-uncased"}
SPECIAL = "<|tool_call|>"
TARGETS = ["في المدينة", "தமிழ் மொழி", f"a (COVID-19){SPECIAL} Zürich, New York"]
OTHERS = ("legacy", "bare", "bare-legacy", "converted", "xlmr", "mbart", "nllb", "llama3", "qwen2", "qwen3")
# Every result has learnt pieces, a term and a special token. The suffix names one more option.
KEPT = [*(name for name in (*HUB, *OTHERS) if name not in ("gpt2", "qwen3", "converted"))]
KEPT += ["legacy freed", "converted space"]
SWAPPED = ["gpt2 marks", "smol umlaut", "qwen2 marks", "qwen3 marks"]
CASES = [*KEPT, "llama3 marks", *SWAPPED]
# Where a result cannot follow its base, with the words by which the run says so.
LIMITS = {
    **{("5", "add_prefix_space", case): "add_prefix_space=True" for case in SWAPPED},
    ("4.57", "add_prefix_space", "gpt2 marks"): "add_prefix_space=True",
    **{("4.57", "slow", case): "use_fast=False" for case in ("gpt2 marks", "smol umlaut")},
    ("4.57", "slow", "mbart"): "slow tokenizers would misnumber",
}


@pytest.fixture(scope="module")
def bases(hub_model, mistral, meta, alibaba, tmp_path_factory):
    root = tmp_path_factory.mktemp("bases")
    small = cut_down(mistral, root / "small.model")
    hub_model(XLMR)
    made = {name: from_hub(hub_model(repo), root / name) for name, repo in HUB.items()}
    made["legacy"] = llama_class(small, root / "legacy", with_json=True, legacy=True)
    made["bare"] = llama_class(small, root / "bare", with_json=False, legacy=False)
    made["bare-legacy"] = llama_class(small, root / "bare-legacy", with_json=False, legacy=True)
    # Like Mistral v0.3, whose .model transformers 4 converts, since add_prefix_space is stated.
    made["converted"] = llama_class(small, root / "converted", with_json=False, legacy=False, add_prefix_space=True)
    AutoTokenizer.from_pretrained(made["bare"]).backend_tokenizer.save(str(made["converted"] / "tokenizer.json"))
    made["xlmr"] = fairseq(root / "xlmr", "XLMRobertaTokenizer", "xlm-roberta")
    made["mbart"] = fairseq(root / "mbart", "MBart50Tokenizer", "mbart")
    made["nllb"] = fairseq(root / "nllb", "NllbTokenizer", "m2m_100", bpe=small)
    generic = {"tokenizer_class": "PreTrainedTokenizerFast", "eos_token": "<|end_of_text|>"}
    made["llama3"] = configured(shutil.copytree(meta, root / "llama3"), "llama", **generic)
    for name in ("qwen2", "qwen3"):
        made[name] = configured(shutil.copytree(alibaba, root / name), name, tokenizer_class="Qwen2Tokenizer")
    return made


@pytest.fixture(scope="module")
def results(bases, tamil, tmp_path_factory):
    root, made = tmp_path_factory.mktemp("results"), {}
    (arabic := root / "ar.txt").write_text("\n".join(lines_of(ARABIC, 40)))
    for case in CASES:
        name, _, option = case.partition(" ")
        (terms := root / "terms.txt").write_text(
            "COVID-19\n" + {"umlaut": "Zürich", "space": "New York"}.get(option, "")
        )
        goal = ["--add-tokens", terms, "--add-special-tokens", SPECIAL]
        goal += ["--replacement-languages", "CJK_merged", "--vocab-size", 40] if option == "freed" else ["--grow", 60]
        if option == "marks":
            goal.append("--join-marks")
        made[case] = adapt(bases[name], tamil if option == "marks" else arabic, root / case.replace(" ", "-"), *goal)
    return made


def observed(python, folders, scratch, loads="all"):
    argv = [python, ROOT / "tests/observing.py", scratch, loads, *folders]
    done = subprocess.run(argv, input=json.dumps(TARGETS), capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return dict(zip(folders, json.loads(done.stdout).values(), strict=True))


@pytest.fixture(scope="module", params=["5", "4.57"])
def version(request):
    return request.param


@pytest.fixture(scope="module")
def seen(version, bases, results, tmp_path_factory):
    python = sys.executable if version == "5" else program("python-transformers-4.57")
    return observed(python, [*bases.values(), *results.values()], tmp_path_factory.mktemp("seen"))


@pytest.mark.parametrize("case", CASES)
def test_a_result_behaves_as_its_base(bases, results, version, seen, case):
    before, after = seen[bases[case.split()[0]]], seen[results[case]]
    assert "error" not in before["default"] and "error" not in before["saved"]
    for way in before:
        old, new = dict(before[way]), dict(after[way])
        if "error" in old:
            continue
        if limit := LIMITS.get((version, way, case)):
            assert limit in notes(results[case])
            continue
        assert "error" not in new, way
        assert new.pop("special") == sorted([*old.pop("special"), SPECIAL]), way
        assert (old.pop("class") == new.pop("class")) or case in SWAPPED, way
        compared = [use for use in old if use != "targets" and old[use] != {"error": "AssertionError"}]
        assert {use: new[use] for use in compared} == {use: old[use] for use in compared}, way


@pytest.mark.parametrize("case", CASES)
def test_the_new_pieces_and_tokens_are_used(results, seen, case):
    added = json.loads((results[case] / "report.json").read_bytes())["added_tokens"]
    for way in ("default", "saved", "trainer"):
        *words, tokens = seen[results[case]][way]["targets"]
        assert words == json_ids(results[case], TARGETS[:2]), way
        assert {"COVID-19", SPECIAL} <= added.keys() and set(added.values()) <= set(tokens), way


def test_results_load_on_transformers_4_44(results, alibaba, tmp_path):
    # This base is as transformers 5 saves it, with a class and a list of tokens on which transformers 4 fails.
    with editing(shutil.copytree(alibaba, tmp_path / "base") / "tokenizer_config.json") as config:
        config["extra_special_tokens"] = ["<|im_end|>"]
    folders = [*results.values(), adapt(tmp_path / "base", ARABIC, tmp_path / "ar", "--grow", 20)]
    seen = observed(program("python-transformers-4.44"), folders, tmp_path, "default")
    for folder in folders:
        assert seen[folder]["default"].get("targets", [])[:2] == json_ids(folder, TARGETS[:2]), folder
    last = seen[folders[-1]]["default"]
    assert "<|im_end|>" in last["special"] and "token_type_ids" not in last["texts"]


def test_a_token_that_transformers_4_would_misnumber_is_refused(cli, bases, tmp_path):
    base = configured(shutil.copytree(bases["converted"], tmp_path / "base"), "llama", add_prefix_space=False)
    goal = ("--original", base, "--grow", 1, "--add-special-tokens", "New York")
    assert cli("train", *goal, "--output-prefix", tmp_path / "x").status == 0
    assert "wrong ids" in cli("merge", *goal, "--new", tmp_path / "x.model", "--output", tmp_path / "out").err


def test_the_reported_ids(results):
    t5, llama = (AutoTokenizer.from_pretrained(results[case]) for case in ("t5", "legacy"))
    assert t5.encode("The <extra_id_0>", add_special_tokens=False) == [37, 32099] and llama.padding_side == "left"
    roberta = AutoTokenizer.from_pretrained(results["roberta"], add_prefix_space=True)
    assert roberta(["Hello", "big", "world"], is_split_into_words=True).input_ids == [0, 20920, 380, 232, 2]
    assert "lose a space" in notes(results["t5"])


@pytest.mark.parametrize("case", ["mbart", "nllb"])
def test_a_special_token_serves_as_a_language_code(results, case):
    loaded = AutoTokenizer.from_pretrained(results[case])
    loaded.src_lang = loaded.tgt_lang = SPECIAL
    encoded = loaded("Hello", text_target="Hello")
    assert encoded.input_ids[0] == encoded.labels[0] == len(loaded) - 60
    assert loaded.decode(encoded.labels, skip_special_tokens=True) == "Hello"


def test_what_no_class_can_do_is_refused(cli, bases, tamil, tmp_path):
    def run(base, *goal):
        goal = ("--original", base, "--grow", 20, *goal)
        trained = cli("train", *goal, "--training-data", tamil, "--output-prefix", tmp_path / "x")
        return trained.err if trained.status else cli("merge", *goal, "--new", tmp_path / "x.json", "--output", out).err

    out, copy = tmp_path / "out", shutil.copytree(bases["qwen3"], tmp_path / "copy")
    assert "Leave out --join-marks" in run(bases["roberta"], "--join-marks")
    assert "Leave out --join-marks" in run(configured(copy, "gpt2", add_prefix_space=True), "--join-marks")
    for base in bases["roberta"], copy:
        assert "would garble 'Zürich'" in run(base, "--add-special-tokens", "Zürich") and not out.exists()
    assert "Error" not in run(configured(copy, "roberta", tokenizer_class="PreTrainedTokenizerFast"), "--join-marks")
    assert out.exists()


def test_the_tables_of_classes_are_those_of_transformers():
    named = {kind: TOKENIZER_MAPPING_NAMES[kind] for kind in OVERRULED}
    assert {kind: name for kind, name in named.items() if name != "TokenizersBackend"} == FORCED_CLASSES
    ours = {
        kind: loaded_class({"config.json": b'{"model_type": "%s"}' % kind.encode()}) for kind in TOKENIZER_MAPPING_NAMES
    }
    stood_in = {kind: name for kind, name in ours.items() if name in STAND_INS}
    theirs = {kind: TOKENIZER_MAPPING_NAMES[kind] for kind in stood_in}
    assert (
        len(stood_in) > 20
        and {kind for kind in theirs if theirs[kind] not in (ours[kind], "TokenizersBackend")} == set()
    )


@pytest.mark.parametrize("name", STAND_INS)
def test_the_generic_class_is_given_what_each_class_supplies(name):
    tokenizer = getattr(transformers, name)()
    supplied = {"padding_side": tokenizer.padding_side, **tokenizer.special_tokens_map}
    assert supplied == {"padding_side": "right"} | STAND_INS[name]


@pytest.mark.parametrize(("name", "model_type"), [("PreTrainedTokenizerFast", "llama"), ("LlamaTokenizer", "mistral")])
def test_a_bare_model_keeps_the_tokens_that_transformers_took_from_it(bases, tmp_path, name, model_type):
    base = configured(shutil.copytree(bases["bare"], tmp_path / "base"), model_type, tokenizer_class=name)
    folder = adapt(base, ARABIC, tmp_path / "ar", "--grow", 10)
    before, after = (AutoTokenizer.from_pretrained(one).special_tokens_map for one in (base, folder))
    assert after == before and after["eos_token"] == "</s>"


def test_a_class_in_the_bases_own_code_is_refused_with_a_remedy_that_works(cli, bases, tmp_path):
    base = shutil.copytree(bases["legacy"], tmp_path / "base")
    configured(base, "llama", tokenizer_class="OwnTokenizer", auto_map={"AutoTokenizer": ["own.OwnTokenizer", None]})
    train = ("train", "--original", base, "--grow", 10, "--training-data", ARABIC, "--output-prefix", tmp_path / "x")
    assert "code of its own" in cli(*train).err
    with editing(base / "tokenizer_config.json") as config:
        config["tokenizer_class"] = "PreTrainedTokenizerFast"
    (base / "own.py").write_text("pass")
    assert "code of its own" in cli(*train).err
    with editing(base / "tokenizer_config.json") as config:
        del config["auto_map"]
    folder = adapt(base, ARABIC, tmp_path / "ar")
    assert type(AutoTokenizer.from_pretrained(folder, trust_remote_code=True)).__name__ == "TokenizersBackend"


@pytest.mark.parametrize("case", ["t5", "legacy", "bare", "nllb", "qwen2 marks"])
def test_verify_finds_no_fault(cli, bases, results, case):
    verdict = cli("verify", results[case], "--original", bases[case.split()[0]], "--json").json
    assert "the base's AutoTokenizer" in verdict["checks"]


@pytest.mark.parametrize(
    ("case", "cause"),
    [
        ("legacy", "padding_side is 'right', and the base's is 'left'"),
        ("roberta", "AutoTokenizer with add_prefix_space treats other text unlike the base's"),
        ("t5", "AutoTokenizer treats other text unlike the base's: text, pairs"),
    ],
)
def test_verify_finds_what_a_swapped_class_lost(cli, bases, results, tmp_path, case, cause):
    folder = shutil.copytree(results[case], tmp_path / "swapped")
    roles = AutoTokenizer.from_pretrained(folder).special_tokens_map
    with editing(folder / "tokenizer_config.json") as config:
        config |= roles | {"tokenizer_class": "PreTrainedTokenizerFast"}
    found = cli("verify", folder, "--original", bases[case])
    assert found.status == 1 and cause in found.err


def test_verify_only_warns_of_a_setting_that_training_stated(cli, bases, results, tmp_path):
    folder = shutil.copytree(results["legacy"], tmp_path / "trained")
    with editing(folder / "tokenizer_config.json") as config:
        config |= {"pad_token": "</s>", "padding_side": "right"}
    warnings = cli("verify", folder, "--original", bases["legacy"], "--json").json["warnings"]
    assert sum(warning["remedy"] == "Check that this is meant" for warning in warnings) == 2
