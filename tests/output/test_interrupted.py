"""A kill or an outage at every write of every job that publishes: nothing is lost, and the same command finishes.

All jobs write through `publish_folder`, which is tried on each kind of storage. The jobs are then tried as a whole.
test_history.py does the same for a retraining's versions.
"""

import itertools
import json
import shutil
from pathlib import Path

import pytest
from distilling import distil_stages
from small_models import adapt, llama
from support import ROOT

from tokengraft.adapt.comparison import publish_comparison
from tokengraft.distill import stages
from tokengraft.distill.settings import DistillSettings
from tokengraft.output import publish
from tokengraft.output.publish import open_output, publish_folder
from tokengraft.report.models import Report
from tokengraft.results import publish as results
from tokengraft.storage.store import Store, write_whole

STORED = ROOT / "tests/data"
TRAINED = {"weights": {"distillation": {"tokens": 9}}}


def visible(files):
    return {name: content for name, content in files.items() if ".tokengraft-" not in name}


def model_of(files):
    return {name: content for name, content in files.items() if name != "report.json"}


def by_folder(files):
    found = {}
    for path, content in files.items():
        folder, _, name = path.partition("/")
        found.setdefault(folder, {})[name] = content
    return found


@pytest.fixture
def try_every_write(contents, killed_at):
    """Interrupts `run` at each write in turn, in a folder that `prepare` has filled, and then runs it again.

    Returns the folders that an undisturbed run leaves.
    """

    def check(root, prepare, run, outages=(False, True)):
        def fresh(name):
            prepare(f"{root}/{name}/out")
            return f"{root}/{name}", contents(f"{root}/{name}/out")

        parent, _ = fresh("undisturbed")
        run(f"{parent}/out")
        expected = by_folder(contents(parent))
        for outage in outages:
            for step in itertools.count():
                parent, before = fresh(f"{outage}-{step}")
                with killed_at(step, outage) as died:
                    run(f"{parent}/out")
                if not died:
                    break
                left = contents(parent)
                out = visible(by_folder(left).get("out", {}))
                assert out == expected["out"] or {*before.values()} <= {*left.values()}, (outage, step)
                if "tokenizer.json" in out:  # a folder that loads is no mixture
                    assert model_of(out) in (model_of(before), model_of(expected["out"])), (outage, step)
                run(f"{parent}/out")
                assert by_folder(contents(parent)) == expected, (outage, step)
            assert step > 3
        return expected

    return check


@pytest.mark.parametrize(
    ("storage", "earlier"),
    [("local", {}), ("local", TRAINED), ("in place", {}), ("in place", TRAINED), ("s3", TRAINED)],
)
def test_one_result_over_another(try_every_write, storage, earlier, tmp_path, request, monkeypatch):
    def write(output, mark, report):
        publish_folder(output, dict.fromkeys(["tokenizer.json", "model.safetensors"], mark), report)

    def run(output):
        open_output(output)
        write(output, b"new", TRAINED)

    def prepare(output):
        write(str(tmp_path / "old"), b"old", earlier)
        for path in (tmp_path / "old").iterdir():
            write_whole(f"{output}/{path.name}", path)

    if storage == "in place":  # as for the working folder
        monkeypatch.setattr(publish, "_must_stay", Path.exists)
    root = request.getfixturevalue("s3") if storage == "s3" else tmp_path
    # A client cannot tell the two faults apart once S3 has stopped answering. The distillation below has the outage.
    left = try_every_write(root, prepare, run, (False,) if storage == "s3" else (False, True))
    weights = {folder: files["model.safetensors"] for folder, files in left.items()}
    assert weights == {"out": b"new"} | ({"out.previous-1": b"old"} if earlier else {})


@pytest.mark.parametrize("folder", ["format1/merged", "format2/trimmed", "format1/base", "format1/compared"])
def test_an_adaptation_a_trimming_a_build_and_a_comparison(try_every_write, folder, tmp_path):
    store, stored = Store(str(tmp_path / "store")), json.loads((STORED / folder / "report.json").read_bytes())
    files = store.put_all({name: STORED / folder / name for name in stored["files"] if name != "report.html"})

    def prepare(output):
        publish_folder(output, {"tokenizer.json": b"old", "model.safetensors": b"trained"}, TRAINED)

    def run(output):
        open_output(output)
        if "bases" in stored:
            publish_comparison(output, stored["bases"], {})
        else:
            results.publish(store, output, files, Report(**stored | {"output": "out", "files": {}}))

    left = try_every_write(tmp_path, prepare, run, outages=(True,))
    assert left.keys() == {"out", "out.previous-1"} and left["out.previous-1"]["model.safetensors"] == b"trained"


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """An adapted folder with an edit, and a store in which its training has ended but was not published."""
    pytest.importorskip("accelerate")
    root, corpus = tmp_path_factory.mktemp("trained"), ROOT / "examples/arabic.txt"
    base = llama(root / "base", STORED / "format1/byte-base", vocab_size=450)
    folder = adapt(base, corpus, root / "adapted", "--grow", 40)
    (folder / "generation_config.json").write_text('{"max_new_tokens": 7}')
    options = {"training_data": [str(corpus)], "tokens": 700, "measure_model": False}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(stages, "publish_model", lambda *arguments: arguments[3])
        weights = distil_stages(DistillSettings(folder=str(folder), store=str(root / "store"), **options))
    return folder, root / "store", options, weights


@pytest.mark.parametrize("storage", ["local", "s3"])
def test_a_distillation_into_its_own_folder(trained, contents, killed_at, storage, tmp_path, request, monkeypatch):
    """Each run goes one write further than the last, from what that left, as a user's reruns do."""
    adapted, saved, options, weights = trained
    store = Store(str(shutil.copytree(saved, tmp_path / "store")))
    folder = f"{request.getfixturevalue('s3') if storage == 's3' else tmp_path / 'results'}/out"
    for name, content in (before := contents(adapted)).items():
        write_whole(f"{folder}/{name}", content)
    settings = DistillSettings(folder=folder, store=store.location, **options)
    monkeypatch.setattr(stages, "_distilled", lambda *_: pytest.fail("It trained again."))

    for step in itertools.count():
        destination = stages.open_folder(settings)  # which finishes what the last run left
        found = contents(folder)
        assert found.keys() >= before.keys() and found["generation_config.json"] == before["generation_config.json"]
        if "model.safetensors" in found:
            break
        with killed_at(step, outage=True):
            stages.publish_model(store, settings, destination, weights, None)
    assert step > 5 and list(Path(store.location, "training").iterdir())

    distil_stages(settings)
    assert contents(folder)["model.safetensors"] == store.read(weights.files["model.safetensors"])
    assert not list(Path(store.location, "training").iterdir())
