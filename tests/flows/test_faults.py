import json
from functools import partial

import pytest
from forked import Forked, die_in, fill_the_disk
from support import EXAMPLES

pytestmark = pytest.mark.usefixtures("prefect_server")

STAGES = ["fetch", "classify", "download", "count", "filter", "train", "replace", "export", "evaluate", "publish"]


@pytest.fixture(scope="module")
def pipeline(mistral):
    def arguments(store, output, *more):
        text = ["--training-data", EXAMPLES / "arabic.txt", "--replacement-languages", "CJK_merged", "--evaluate"]
        return ["pipeline", "--original", mistral, *text, "--store", store, "--output", output, "--json", *more]

    return arguments


@pytest.fixture(scope="module")
def tokenizer_in(contents):
    """A result's files, but for the reports, which name their own folder."""
    return lambda folder: {name: data for name, data in contents(folder).items() if not name.startswith("report.")}


@pytest.fixture(scope="module")
def undisturbed(pipeline, tokenizer_in, tmp_path_factory, prefect_server):
    folder = tmp_path_factory.mktemp("undisturbed")
    run = Forked(*pipeline(folder / "store", folder / "out")).wait()
    assert run.status == 0, run.err
    return folder / "store", tokenizer_in(folder / "out")


def computed(stages):
    return [stage["name"] for stage in stages if not stage["cached"]]


def test_a_run_killed_in_each_stage_resumes_to_the_same_bytes(pipeline, tokenizer_in, undisturbed, tmp_path, cli):
    out, log = tmp_path / "results/out", tmp_path / "stages.json"
    arguments = pipeline(tmp_path / "store", out)
    for before, stage in zip([None, *STAGES], STAGES, strict=False):
        run = Forked(*arguments, setup=partial(die_in, stage, log)).wait()
        assert run.status == -9, (stage, run.err)
        # Only the stage in which the last run died was done again. Fetching is not recorded.
        assert computed(json.loads(log.read_text())) == ([before] if before not in (None, "fetch") else [])
        assert not out.exists()
    assert computed(cli(*arguments).json["stages"]) == ["publish"]
    assert tokenizer_in(out) == undisturbed[1]
    assert list(out.parent.iterdir()) == [out]


def test_two_runs_at_once_on_one_store_and_output(pipeline, tokenizer_in, undisturbed, tmp_path):
    runs = [run.wait() for run in [Forked(*pipeline(tmp_path / "store", tmp_path / "out")) for _ in range(2)]]
    assert [(run.status, "Traceback" in run.err) for run in runs] == [(0, False)] * 2, [run.err for run in runs]
    assert tokenizer_in(tmp_path / "out") == undisturbed[1]


def test_corrupted_artifacts_are_rebuilt(pipeline, tokenizer_in, undisturbed, tmp_path, cli):
    store, expected = undisturbed
    records = {path.name.partition("-")[0]: path for path in (store / "results").iterdir()}
    # One flipped bit in the result, a cut record, another stage's record, and one that would be unpickled.
    [model] = [path for path in store.glob("objects/*/*") if path.read_bytes() == expected["tokenizer.model"]]
    damaged = bytearray(expected["tokenizer.model"])
    damaged[len(damaged) // 2] ^= 1
    model.write_bytes(damaged)
    records["count"].write_bytes(records["count"].read_bytes()[:40])
    records["filter"].write_bytes(records["classify"].read_bytes())
    record = json.loads(records["classify"].read_text())
    record["metadata"]["serializer"]["type"] = "pickle"
    records["classify"].write_text(json.dumps(record))

    stages = computed(cli(*pipeline(store, tmp_path / "out")).json["stages"])
    assert stages == ["classify", "count", "filter", "replace", "publish"]
    assert tokenizer_in(tmp_path / "out") == expected


def test_an_unwritable_output_loses_nothing(pipeline, undisturbed, tmp_path, cli, contents):
    store = undisturbed[0]
    (tmp_path / "file").write_text("mine")
    refused = cli(*pipeline(store, tmp_path / "file/out"))
    assert refused.status == 1 and "is not a writable folder" in refused.err

    assert cli(*pipeline(store, tmp_path / "out")).status == 0
    (tmp_path / "out/tokenizer_config.json").write_text("{}")  # so that there is something to write
    before = contents(tmp_path)
    run = Forked(*pipeline(store, tmp_path / "out"), setup=fill_the_disk).wait()
    assert run.status == 1 and f"Cannot write {tmp_path}" in run.err and "Traceback" not in run.err
    assert contents(tmp_path) == before
