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
    return request.getfixturevalue("s3") + "/out" if request.param == "s3" else str(tmp_path / "out")


DISTILLED = {"weights": {"distillation": {"tokens": 9}}}


def test_untrained_rows_that_nobody_touched_go(output, contents):
    publish_folder(output, result("old"), {})
    assert publish_folder(output, result("new"), {}).notes == []
    assert contents(output.rpartition("/")[0]).keys() == {f"out/{name}" for name in (*result("new"), "report.json")}


def test_trained_weights_and_the_only_weights_are_kept_and_never_written_again(output, contents):
    kept = []
    for mark, report in [("a", DISTILLED), ("b", {"lineage": [{"kind": "distill"}]}), ("c", {})]:
        publish_folder(output, result(mark), report)
        assert publish_folder(output, result(mark), report | {"again": True}).notes == []
        kept.append(contents(output))
    (note,) = publish_folder(output, tokenizer_only("c"), {}).notes
    assert f"kept in {output}.previous-3." in note
    assert [contents(f"{output}.previous-{n}") for n in (1, 2, 3, 4)] == [*kept, {}]
    assert contents(output).keys() == {*tokenizer_only("c"), "report.json"}


def test_what_cannot_lie_beside_the_output_is_kept_inside_it(tmp_path, contents, monkeypatch):
    monkeypatch.setattr("os.path.ismount", lambda path: path == str(tmp_path))
    for mark in "abc":
        publish_folder(str(tmp_path), result(mark), DISTILLED)
    found = contents(tmp_path)
    assert [found[f"{at}model.safetensors"] for at in (".previous-1/", ".previous-2/", "")] == [b"a", b"b", b"c"]
    assert len(found) == 3 * 5


def test_credentials_that_reach_only_the_output_are_enough_to_keep_it(s3, contents, monkeypatch):
    fs = filesystem(s3)[0]
    write = fs.pipe_file

    def limited(path, *args, **options):
        if "/out/" not in path:
            raise PermissionError
        write(path, *args, **options)

    monkeypatch.setattr(fs, "pipe_file", limited)
    for mark in "ab":
        publish_folder(f"{s3}/out", result(mark), DISTILLED)
    assert contents(s3)["out/.previous-1/model.safetensors"] == b"a"


def test_edits_are_carried_where_they_still_fit_and_kept_where_they_may_not(output, contents):
    def files(mark):
        return result(mark) | {"generation_config.json": b"same", "chat_template.jinja": mark.encode()}

    publish_folder(output, files("a"), {})
    for name in ("config.json", "generation_config.json", "chat_template.jinja"):
        write_whole(f"{output}/{name}", b"edited")
    before = contents(output)
    assert publish_folder(output, files("a"), {}).notes == [] and contents(output) == before

    assert publish_folder(output, files("b"), {}).notes[1].endswith("only there: config.json.")
    assert contents(f"{output}.previous-1") == before
    publish_folder(output, files("c"), {})
    edits = dict.fromkeys(["generation_config.json", "chat_template.jinja"], b"edited")
    assert contents(output).items() >= (files("c") | edits).items()


def test_a_page_of_the_users_is_carried_or_kept(tmp_path):
    publish_folder(output := str(tmp_path / "out"), result("old"), {})
    write_whole(f"{output}/report.html", b"mine")
    publish_folder(output, result("old"), {})
    publish_folder(output, result("old") | {"report.html": b"ours"}, {})
    assert [(tmp_path / name / "report.html").read_bytes() for name in ("out.previous-1", "out")] == [b"mine", b"ours"]


def test_an_edit_that_is_saved_while_the_weights_are_written_is_carried(output, contents, monkeypatch):
    def editing_meanwhile(location, content):
        if location.endswith(".safetensors"):
            write_whole(f"{output}/chat_template.jinja", b"edited")
        write_whole(location, content)

    files = tokenizer_only("old") | {"chat_template.jinja": b"the base's"}
    publish_folder(output, files, {})
    monkeypatch.setattr(publish, "write_whole", editing_meanwhile)
    publish_folder(output, files | {"model.safetensors": b"trained"}, {})
    assert contents(output)["chat_template.jinja"] == b"edited"


def test_a_better_model_stays_and_the_other_lies_beside_it_once(output, contents):
    publish_folder(output, result("better"), DISTILLED)
    before = contents(output)
    for mark, number in [("a", 1), ("a", 1), ("b", 2)]:
        _, location, (note,) = publish_folder(output, result(mark), DISTILLED, is_better=lambda *_: True)
        assert location == f"{output}.new-{number}" and location in note
        assert contents(location).items() >= result(mark).items() and contents(output) == before
    filesystem(output)[0].rm_file(f"{output}/model.safetensors")
    assert publish_folder(output, result("c"), {}, is_better=lambda *_: True).location == output


def test_an_earlier_result_is_replaced_and_other_files_stay(output, contents):
    publish_folder(output, result("old"), {})
    write_whole(f"{output}/notes/mine.md", b"mine")
    report = publish_folder(output, result("new"), {"kind": "test"}).report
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
    before = contents(f"{output}/ours")
    assert "model.safetensors" in publish_folder(f"{output}/ours", result("new"), {}).notes[1]
    assert contents(f"{output}/ours.previous-1") == before
    assert contents(f"{output}/ours").items() >= result("new").items()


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
    assert theirs in publish_folder(output, tokenizer_only("new"), {}).notes[1]
    assert contents(f"{output}.previous-1") == before and theirs not in contents(output)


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
    report, _, notes = publish_folder(output, tokenizer_only("old") | {"tokenizer.gguf": b"same"}, {})
    assert "tokenizer.gguf" in report["files"] and not notes


def test_the_same_tokenizer_again_leaves_a_trained_model_its_config_and_hides_no_weights(output, contents):
    publish_folder(output, tokenizer_only("old"), {})
    theirs = dict.fromkeys(["model-00001-of-00002.safetensors", "config.json"], b"trained for weeks")
    for name, content in theirs.items():
        write_whole(f"{output}/{name}", content)
    for mark in "ab":
        assert publish_folder(output, tokenizer_only("old"), {"mark": mark}).report == read_report(output)
        assert contents(output).items() >= theirs.items()
    publish_folder(output, result("old"), {})
    assert contents(f"{output}.previous-1").items() >= theirs.items()
    assert "model-00001-of-00002.safetensors" not in contents(output)


@pytest.mark.parametrize("base", ["", "tekken.json", "original", "original/tokenizer.model"])
def test_no_part_of_an_earlier_result_is_both_base_and_output(tmp_path, base):
    publish_folder(str(tmp_path), dict.fromkeys(["tekken.json", "original/tokenizer.model"], b""), {})
    with pytest.raises(TokengraftError, match="base's own folder"):
        check_output(str(tmp_path), [str(tmp_path / base)])
    assert check_output(str(tmp_path), [str(tmp_path / "my-base")])


def test_a_run_from_inside_the_folder_and_one_from_outside_take_turns(tmp_path, contents, monkeypatch):
    output, inside, install = str(tmp_path / "out"), threading.current_thread(), publish.replace_files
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
    monkeypatch.setattr(publish, "replace_files", overtaken)
    with ThreadPoolExecutor(1) as pool:
        publish_folder(output, result("inside"), {})
    assert others[0].result().report == read_report(output)
    assert contents(output).items() >= result("outside").items()


def test_a_shell_anywhere_inside_the_folder_stays_in_it(tmp_path, monkeypatch):
    publish_folder(str(tmp_path), result("old"), {})
    (tmp_path / "notes").mkdir()
    monkeypatch.chdir(tmp_path / "notes")
    publish_folder("..", result("new"), {})
    assert Path("../new.txt").exists()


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
