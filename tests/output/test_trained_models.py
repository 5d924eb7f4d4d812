"""What a distillation, and a later run, does to a model that took long to train."""

import json
import shutil
from pathlib import Path
from types import SimpleNamespace

import pytest
from distilling import distil_stages
from small_models import adapt, llama
from support import EXAMPLES, ROOT, module

from tokengraft.adapt.versions import add_version, open_history
from tokengraft.distill import stages
from tokengraft.distill.settings import DistillSettings
from tokengraft.errors import TokengraftError
from tokengraft.progress import Stopped
from tokengraft.report.models import Report
from tokengraft.report.summary import model_summary_lines
from tokengraft.results.publish import is_better, publish
from tokengraft.storage.store import Store, write_whole

STORED = ROOT / "tests/data/format1"
CORPUS = EXAMPLES / "arabic.txt"


@pytest.fixture(scope="module")
def adapted(tmp_path_factory):
    module("accelerate")
    root = tmp_path_factory.mktemp("adapted")
    base = llama(root / "base", STORED / "byte-base", vocab_size=450)
    (base / "chat_template.jinja").write_text("{% for m in messages %}{{ m.content }}{% endfor %}")
    return adapt(base, CORPUS, root / "adapted", "--grow", 40)


@pytest.fixture
def folder(adapted, tmp_path):
    return shutil.copytree(adapted, tmp_path / "out")


@pytest.fixture
def distil(folder, tmp_path):
    def run(**options):
        given = {"training_data": [str(CORPUS)], "tokens": 700, "measure_model": False} | options
        return distil_stages(DistillSettings(folder=str(folder), store=str(tmp_path / "store"), **given))

    return run


def test_a_longer_training_replaces_a_shorter_and_is_not_replaced_by_it(distil, folder, contents, cli):
    distil()
    short = contents(folder)
    assert f"kept in {folder}.previous-1" in "\n".join(model_summary_lines(Report(**distil(tokens=2000))))
    long = contents(folder)
    assert contents(f"{folder}.previous-1") == short != long

    assert f"Wrote {folder}.new-1" in model_summary_lines(Report(**distil()))[-1]
    assert contents(f"{folder}.new-1")["model.safetensors"] == short["model.safetensors"]
    assert f"is in {folder}.new-2" in cli("weights", folder, "--no-measure-model").out
    assert contents(folder) == long


def test_edits_that_are_made_during_a_training_stay(distil, folder, contents, monkeypatch):
    edits, train = {"generation_config.json": b'{"top_k": 7}', "chat_template.jinja": b"mine"}, stages.distill

    def editing(*arguments):
        for name, content in edits.items():
            (folder / name).write_bytes(content)
        return train(*arguments)

    monkeypatch.setattr(stages, "distill", editing)
    assert distil()["weights"]["distillation"] and contents(folder).items() >= edits.items()


def test_pruning_keeps_a_stopped_and_an_unpublished_training(distil, folder, cli, tmp_path, monkeypatch):
    def listed(*options):
        return cli("store", "--store", tmp_path / "store", *options, "--json").json["trainings"]

    def stopping(location, content, **options):
        write_whole(location, content, **options)
        raise Stopped

    with monkeypatch.context() as patch, pytest.raises(Stopped):
        patch.setattr("tokengraft.distill.state.write_whole", stopping)
        distil(tokens=900)
    with monkeypatch.context() as patch, pytest.raises(TokengraftError, match="Cannot write"):
        patch.setattr("tokengraft.output.publish.write_whole", lambda *_: Path(folder / "report.json/x").touch())
        distil()
    stopped, finished = sorted(listed("--prune"), key=lambda one: one["finished"])
    assert (stopped["finished"], finished["finished"]) == (False, True) and finished["checkpoint"].endswith("base")
    assert f"training {stopped['id']} of " in cli("store", "--store", tmp_path / "store").out

    monkeypatch.setattr(stages, "_distilled", lambda *_: pytest.fail("It trained again."))
    assert distil()["weights"]["distillation"] and listed() == [stopped]
    assert listed("--prune", "--forget", stopped["id"]) == [] == list((tmp_path / "store/training").iterdir())


def test_a_trimming_without_weights_keeps_the_trimmed_model(adapted, trim, contents, tmp_path):
    base, store = adapted.with_name("base"), Store(str(tmp_path / "store"))
    model, tokenizer = trim(base, "Latin", weights=True), trim(base, "Latin")
    before, report = contents(model), json.loads((tokenizer / "report.json").read_bytes())
    files = store.put_all({name: tokenizer / name for name in report["files"]})
    written, _ = publish(store, str(model), files, Report(**report))
    assert f"kept in {model}.previous-1" in written["notes"][-1] and contents(f"{model}.previous-1") == before


def stored(loss, tokens=1000, tokenizer="same", text="same", checkpoint="base"):
    """The report of a model whose bits per byte rose by `loss`, if it was measured."""
    result = 1 + (loss or 0)
    score = {"base": 1, "result": result, "low": result - 0.001, "high": result + 0.001, "lines": 99}
    quality = {"measured": False} if loss is None else {"kind": "causal", "digest": text, "scores": {"plain": score}}
    point = {"tokens": tokens, "training": 1, "held_out": 1, "kept": 1}
    training = dict.fromkeys(["tokens", "best_tokens", "steps", "lora_layers", "trained_values"], tokens)
    training |= {"rows_only": False, "unseen_pieces": 0, "measure": "bits", "curve": [point | {"tokens": 0}, point]}
    training |= {"device": "cpu", "dtype": "float32", "processes": 1}
    weights = {"checkpoint": checkpoint, "architecture": "", "replaced": 1, "appended": 0, "rows": 450}
    weights |= {"tensors": [], "notes": [], "distillation": training if tokens else None}
    return {"weights": weights, "quality": quality, "files": {"tokenizer.json": tokenizer}}


@pytest.mark.parametrize(
    ("there", "new", "stays"),
    [
        (stored(0.1), stored(0.2, tokens=9000), True),
        (stored(0.2), stored(0.1, tokens=10), False),
        (stored(0.1), stored(0.2, tokenizer="larger"), True),
        (stored(0.1), stored(0.2, tokenizer="for Thai", text="Thai"), False),
        (stored(0.1), stored(0.2, checkpoint="sibling"), False),
        (stored(0.1), stored(None, tokens=10), True),
        (stored(None), stored(None, tokens=990), False),
        (stored(0.1, tokens=0), stored(0.2, tokens=0), False),
    ],
)
def test_which_model_has_the_output(there, new, stays):
    assert is_better(there, new) == stays


def test_latest_does_not_move_to_a_worse_model_whatever_its_fertility(tmp_path):
    store, folder = Store(str(tmp_path / "store")), STORED / "retrained/versions/1"
    document = json.loads((folder / "report.json").read_bytes())
    files = store.put_all({name: folder / name for name in document["files"]})

    def promoted(model):
        report, history = Report(**document | model | {"files": {}}), open_history(str(tmp_path / "history"))
        result = SimpleNamespace(report=lambda: report, files=lambda: files, evaluation=report.evaluation)
        previous = report.evaluation.before if history.entries else None  # the base's fertility, which is worse
        return add_version(store, history, result, None, previous, "", "", [], lambda: None)["version"]

    assert promoted(stored(0.2))["promoted"]
    assert promoted(stored(0.3))["reason"] == "its model measures worse"
    assert not promoted(stored(None, tokens=0))["promoted"]
    assert promoted(stored(0.1))["promoted"]
    assert open_history(str(tmp_path / "history")).latest.number == 4
