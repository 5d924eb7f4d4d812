import json
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from filelock import FileLock, Timeout

from tokengraft.errors import TokengraftError
from tokengraft.output import publish
from tokengraft.output.history import History
from tokengraft.output.ownership import already_published, beside, check_output, read_report
from tokengraft.output.pruning import in_use
from tokengraft.output.publish import publish_folder
from tokengraft.storage.locations import filesystem
from tokengraft.storage.store import Artifact, Store, write_whole


def result(mark):
    return dict.fromkeys(["tokenizer.json", "config.json", "model.safetensors", f"{mark}.txt"], mark.encode())


@pytest.fixture(params=["local", "in place", "s3"])
def output(request, tmp_path, monkeypatch):
    if request.param == "in place":  # as for a mount point
        monkeypatch.setattr(publish, "_must_stay", lambda folder: folder.exists())
        (tmp_path / "out").mkdir()
    return request.getfixturevalue("s3") if request.param == "s3" else str(tmp_path / "out")


def test_an_earlier_result_is_replaced_and_other_files_stay(output, contents):
    publish_folder(output, result("old"), {})
    write_whole(f"{output}/notes/mine.md", b"mine")
    report = publish_folder(output, result("new"), {"kind": "test"})
    found = contents(output)
    assert json.loads(found.pop("report.json")) == report == read_report(output)
    assert found == result("new") | {"notes/mine.md": b"mine"}


def test_a_folder_that_was_emptied_can_be_written_again(output, contents):
    publish_folder(output, result("old"), {})
    fs, root = filesystem(output)
    for name in contents(output):
        fs.rm_file(f"{root}/{name}")
    publish_folder(output, result("new"), {})
    assert contents(output).keys() == {*result("new"), "report.json"}
    with pytest.raises(TokengraftError, match="is a file"):
        check_output(f"{output}/new.txt")


def test_nothing_of_the_users_is_overwritten(output, contents):
    write_whole(f"{output}/theirs/config.json", b"{}")
    with pytest.raises(TokengraftError, match="not empty"):
        check_output(f"{output}/theirs")
    publish_folder(f"{output}/ours", result("old"), {})
    write_whole(f"{output}/ours/model.safetensors", b"trained for weeks")
    before = contents(output)
    with pytest.raises(TokengraftError, match="safetensors is not a file that tokengraft wrote"):
        publish_folder(f"{output}/ours", result("new"), {})
    assert contents(output) == before


def tokenizer_only(mark):
    return dict.fromkeys(["tokenizer.json", "config.json"], mark.encode())


@pytest.mark.parametrize(
    "theirs",
    ["model.safetensors", "pytorch_model.bin", "onnx/model.onnx", "step-5/adapter_model.safetensors", "vocab.json"],
)
def test_what_was_made_with_a_tokenizer_keeps_it(output, contents, theirs):
    publish_folder(output, tokenizer_only("old"), {})
    write_whole(f"{output}/{theirs}", b"trained for weeks")
    before = contents(output)
    for files in (tokenizer_only("new"), {}):  # the second is the report of several bases
        with pytest.raises(TokengraftError, match=f"{theirs} is not a file that tokengraft wrote, and goes with"):
            publish_folder(output, files, {})
    assert contents(output) == before


def test_a_model_with_its_own_tokenizer_and_other_data_are_no_obstacle(output, contents):
    publish_folder(output, tokenizer_only("old"), {})
    theirs = dict.fromkeys(["step-5/model.safetensors", "step-5/tokenizer.json", "counts.pkl", "ar.model"], b"mine")
    for name, content in theirs.items():
        write_whole(f"{output}/{name}", content)
    publish_folder(output, tokenizer_only("new"), {})
    assert contents(output).items() >= (theirs | tokenizer_only("new")).items()


def test_a_file_of_the_users_that_the_run_would_write_alike_is_no_obstacle(output):
    publish_folder(output, tokenizer_only("old"), {})
    write_whole(f"{output}/tokenizer.gguf", b"same")
    assert "tokenizer.gguf" in publish_folder(output, tokenizer_only("old") | {"tokenizer.gguf": b"same"}, {})["files"]


def test_the_same_tokenizer_again_leaves_a_trained_model_its_config_and_hides_no_weights(output, contents):
    publish_folder(output, tokenizer_only("old"), {})
    theirs = dict.fromkeys(["model-00001-of-00002.safetensors", "config.json"], b"trained for weeks")
    for name, content in theirs.items():
        write_whole(f"{output}/{name}", content)
    for mark in "ab":
        assert publish_folder(output, tokenizer_only("old"), {"mark": mark}) == read_report(output)
        assert contents(output).items() >= theirs.items()
    with pytest.raises(TokengraftError, match="would put other weights there"):
        publish_folder(output, result("old"), {})


@pytest.mark.parametrize("base", ["", "tekken.json", "original", "original/tokenizer.model"])
def test_no_part_of_an_earlier_result_is_both_base_and_output(tmp_path, base):
    publish_folder(str(tmp_path), dict.fromkeys(["tekken.json", "original/tokenizer.model"], b""), {})
    with pytest.raises(TokengraftError, match="base's own folder"):
        check_output(str(tmp_path), [str(tmp_path / base)])
    assert check_output(str(tmp_path), [str(tmp_path / "my-base")])


def test_a_run_from_inside_the_folder_and_one_from_outside_take_turns(tmp_path, contents, monkeypatch):
    output, inside, install = str(tmp_path / "out"), threading.current_thread(), publish.install
    publish_folder(output, result("old"), {})
    monkeypatch.setattr(publish, "_must_stay", lambda _: threading.current_thread() is inside)
    waits, locked, others = threading.Event(), publish.locked, []

    def noting(lock):
        if threading.current_thread() is not inside:
            waits.set()
        return locked(lock)

    def overtaken(*arguments):
        others.append(pool.submit(publish_folder, output, result("outside"), {}))
        assert waits.wait(120)
        with pytest.raises(Timeout):
            FileLock(beside(Path(output))[2]).acquire(blocking=False)
        install(*arguments)

    monkeypatch.setattr(publish, "locked", noting)
    monkeypatch.setattr(publish, "install", overtaken)
    with ThreadPoolExecutor(1) as pool:
        publish_folder(output, result("inside"), {})
    assert others[0].result() == read_report(output)
    assert contents(output).items() >= result("outside").items()


def test_a_shell_anywhere_inside_the_folder_stays_in_it(tmp_path, monkeypatch):
    publish_folder(str(tmp_path), result("old"), {})
    (tmp_path / "notes").mkdir()
    monkeypatch.chdir(tmp_path / "notes")
    publish_folder("..", result("new"), {})
    assert Path("../new.txt").exists()


def test_a_kill_at_any_step_leaves_no_mixture_that_loads(output, contents, killed_at):
    for step in range(100):
        publish_folder(output, result("old"), {})
        assert contents(output).keys() == {*result("old"), "report.json"}
        with killed_at(step) as died:
            publish_folder(output, result("new"), {})
        found = {name: content for name, content in contents(output).items() if not name.startswith(".")}
        report = json.loads(found.pop("report.json", '{"incomplete": true}'))
        if "tokenizer.json" in found or "incomplete" not in report:
            assert found in (result("old"), result("new"))
        if not died:
            break
    assert not died and step > 5


def test_runs_that_write_one_folder_at_once_leave_one_whole_result(output, contents):
    for marks in ("ab", "cde"):  # into an empty folder, and over an earlier result
        with ThreadPoolExecutor(len(marks)) as pool:
            list(pool.map(lambda mark: publish_folder(output, result(mark), {"mark": mark}), marks))
        found = contents(output)
        mark = json.loads(found.pop("report.json"))["mark"]
        assert mark in marks and found == result(mark)


def test_a_run_that_is_overtaken_at_any_step_on_s3_leaves_one_whole_result(s3, contents, overtaken_at):
    def write(mark):
        publish_folder(s3, {f"{mark}.txt": b""}, {"mark": mark})

    for step in range(100):
        with overtaken_at(step, lambda: write("second")) as other:
            write("first")
        found = contents(s3)
        mark = json.loads(found.pop("report.json"))["mark"]
        assert found.keys() == {f"{mark}.txt"}
        if not other:
            break
    assert not other and step > 5


def test_a_run_that_lost_its_lock_says_that_another_wrote_into_its_result(s3, monkeypatch):
    fs = filesystem(s3)[0]
    copy = fs.cp_file
    monkeypatch.setattr(fs, "cp_file", lambda *paths: (copy(*paths), write_whole(f"{s3}/config.json", b"other")))
    with pytest.raises(TokengraftError, match="Another run wrote into"):
        publish_folder(s3, result("new"), {})


@pytest.mark.parametrize("inside", ["cache", "deep/cache", ""])
def test_a_store_inside_the_output_is_no_stranger_and_stays_in_place(place, inside):
    store = Store(f"{place}/{inside}")
    with in_use(store):
        artifact = store.put(b"cached")
        History(place).require_ours()
        was = "://" in place or Path(place).stat().st_ino
        for mark in ("old", "new"):
            publish_folder(place, result(mark), {})
        assert store.holds(artifact) and was == ("://" in place or Path(place).stat().st_ino)


def test_a_rerun_after_a_kill_at_any_step_leaves_nothing_beside_the_result(tmp_path, killed_at):
    output, digests = str(tmp_path / "out"), {name: Artifact.of(data).digest for name, data in result("new").items()}
    for step in range(100):
        publish_folder(output, result("old"), {})
        with killed_at(step) as died:
            publish_folder(output, result("new"), {})
        if not already_published(output, digests, {}):
            publish_folder(output, result("new"), {})
        assert [path.name for path in tmp_path.iterdir()] == ["out"]
        if not died:
            break
    assert not died and step > 5
