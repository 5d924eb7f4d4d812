"""The main flow against a real server: what is cached, and several bases in one run."""

import json
import shutil
import subprocess
import sys

import pytest
from grafting import ARABIC, adapt, lines_of, tokens
from small_models import SMOL, cut_down

PER_BASE = {"train", "replace", "export", "evaluate"}


@pytest.fixture(scope="module")
def base(mistral, tmp_path_factory):
    return cut_down(mistral, tmp_path_factory.mktemp("base") / "small.model")


@pytest.fixture
def pipeline(cli, prefect_server, base, tmp_path):
    corpus = shutil.copy(ARABIC, tmp_path / "corpus.txt")

    def run(*more, bases=(base,)):
        options = ("--training-data", corpus, "--replacement-languages", "CJK_merged", "--vocab-size", 300)
        places = ("--output", tmp_path / "out", "--store", tmp_path / "store")
        return cli("pipeline", "--original", *bases, *options, *places, *more)

    return run


def computed(result):
    return {stage["name"] for stage in result.json["stages"] if not stage["cached"]}


def test_only_what_depends_on_a_change_runs_again(pipeline, base, tmp_path):
    assert computed(pipeline("--json")) >= {"count", "filter", "classify", *PER_BASE, "publish"}
    model = (tmp_path / "out/tokenizer.model").read_bytes()
    adapt(base, ARABIC, tmp_path / "steps", vocab_size=300)
    for name in ("tokenizer.model", "tokenizer.json", "tokenizer_config.json"):
        assert (tmp_path / "out" / name).read_bytes() == (tmp_path / "steps" / name).read_bytes()

    assert computed(pipeline("--json")) == set()
    (tmp_path / "corpus.txt").touch()
    assert computed(pipeline("--json")) == {"download"}
    (tmp_path / "out/tokenizer.model").write_text("damaged")
    assert computed(pipeline("--json")) == {"publish"}
    assert computed(pipeline("--json", "--test-text", ARABIC)) == {"download", "evaluate", "publish"}
    assert computed(pipeline("--json", "--vocab-size", 200)) == {*PER_BASE, "publish"}

    (stored,) = (path for path in (tmp_path / "store/objects").glob("*/*") if path.read_bytes() == model)
    stored.unlink()
    assert "replace" in computed(result := pipeline("--json"))
    assert "train" not in computed(result)
    assert (tmp_path / "out/tokenizer.model").read_bytes() == model

    (tmp_path / "corpus.txt").write_text("\n".join(lines_of(ARABIC)[:60]))
    assert computed(pipeline("--json")) - {"download"} == {"count", "filter", *PER_BASE, "publish"}


def test_a_run_ends_with_a_few_lines_and_evaluates_on_held_out_text(pipeline, base, tmp_path):
    verdict, _, details = pipeline("--evaluate").out.partition("\n\n")
    assert verdict.startswith("Gain: Held-out text of corpus.txt needs ") and "    tokenizer distill " in verdict
    lines = details.splitlines()
    assert lines[0] == "Learnt 300 Arabic pieces for small, in the ids of Han pieces. The vocabulary has 8,000 ids."
    assert lines[1].startswith("Fertility on held-out text of corpus.txt: ")
    assert "Chinese +" in lines[2]
    assert "need new values" in lines[-2]
    assert len(lines) < 9

    evaluation, text = pipeline("--test-text", ARABIC, "--json").json["evaluation"], lines_of(ARABIC)
    for side, model in (("before", base), ("after", tmp_path / "out")):
        assert evaluation[side]["fertility"] == pytest.approx(tokens(model, text) / len(" ".join(text).split()), 1e-3)


def test_several_bases_share_the_corpus_and_outlive_a_failure(pipeline, base, hub_model, tmp_path):
    (tmp_path / "other").mkdir()
    twin = shutil.copy(base, tmp_path / "other")
    (tmp_path / "broken.model").write_text("no model")
    bases = (base, twin, hub_model(SMOL), tmp_path / "broken.model")
    result = pipeline("--grow", 300, "--test-text", ARABIC, "--json", bases=bases)
    assert result.status == 1
    assert "1 of 4 bases failed" in result.err
    outcome = json.loads(result.out)
    assert "damaged" in outcome["failures"]["broken"]
    names = [stage["name"] for stage in outcome["stages"]]
    assert (names.count("count"), names.count("filter"), names.count("train")) == (1, 1, 3)
    folders = {path.parent.name for path in (tmp_path / "out").glob("*/tokenizer.json")}
    assert folders == {report["name"] for report in outcome["bases"]}
    assert len(folders) == 3

    table = pipeline("--grow", 300, "--test-text", ARABIC, bases=bases[:3]).out.splitlines()[-4:]
    assert "Fertility" in table[0] and all(" -> " in row for row in table[1:])
    assert {row.split()[0] for row in table[1:]} == folders


def test_bad_input_is_one_line_and_writes_nothing(pipeline, tmp_path):
    (tmp_path / "corpus.txt").write_text("the the the of of of")
    result = pipeline()
    assert (result.status, result.out) == (1, "")
    assert result.err.splitlines()[-1].startswith("Error: The corpus offers nothing new")
    assert "Traceback" not in result.err
    assert not (tmp_path / "out").exists()


def test_the_python_api_needs_no_main_guard_and_works_inside_an_event_loop(prefect_server, base, tmp_path):
    """A notebook runs its cells inside an event loop."""
    (tmp_path / "script.py").write_text(f"""
import asyncio, json
from tokengraft import TokenizerManager

manager = TokenizerManager(original_tokenizer_path={str(base)!r}, training_data={str(ARABIC)!r}, vocab_size=100,
                           replacement_languages=["CJK_merged"], output_path="merged", hf_token=None)
report = manager.run_full_pipeline(analyze_original=True, analyze_new=True, evaluate_result=True,
                                   test_text_path={str(ARABIC)!r})

async def cell():
    return manager.run_full_pipeline()

print(json.dumps([report, asyncio.run(cell()), manager.analyze(), manager.evaluate(test_text_path={str(ARABIC)!r})]))
""")
    result = subprocess.run([sys.executable, "script.py"], cwd=tmp_path, capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (0, "")
    report, again, analysis, evaluation = json.loads(result.stdout)
    assert report["original"] == analysis
    assert report["new"] == again["new"]
    assert evaluation["fertility"] == report["evaluation"]["after"]["fertility"] < evaluation["before"]["fertility"]
