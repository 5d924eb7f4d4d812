import shutil
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from tokengraft.errors import TokengraftError
from tokengraft.output.history import History
from tokengraft.output.ownership import check_output
from tokengraft.output.publish import publish_folder
from tokengraft.storage.store import write_whole


def opened(place):
    history = History(place)
    history.settle()
    return history


def add(history, mark, fertility=2.0, ready=lambda: None):
    earlier = history.latest
    version = history.propose(
        fertility, earlier and earlier.fertility, earlier and 7, worse=bool(earlier) and fertility > earlier.fertility
    )
    draft = history.new_draft()
    files = dict.fromkeys(["tokenizer.json", f"{mark}.txt"], mark.encode())
    publish_folder(draft, files, {"version": {"number": version.number}})
    ready()
    added = history.add(version, draft, fingerprint=mark, content=mark)
    if added:
        history.settle()
    return added


@pytest.fixture
def holds(contents):
    """The mark of the version in a folder, which must be whole."""

    def mark(folder):
        found = contents(folder)
        mark = found["tokenizer.json"].decode()
        assert found.keys() == {"tokenizer.json", f"{mark}.txt", "report.json"}
        return mark

    return mark


def test_latest_moves_unless_fertility_is_worse_and_rolls_back(place, holds, cli):
    for mark, fertility, latest in [("a", 2.0, "a"), ("b", 2.1, "a"), ("c", 2.0, "c")]:
        assert add(opened(place), mark, fertility)
        assert holds(f"{place}/latest") == latest
    listed = cli("versions", place, "--json").json
    assert [(one["previous"], one["promoted"]) for one in listed["versions"]] == [(None, True), (1, False), (1, True)]
    assert [holds(one["folder"]) for one in listed["versions"]] == ["a", "b", "c"]
    rows = cli("versions", place).out.splitlines()
    assert rows[2].split()[-1] == "worse" and rows[3].split()[-1] == "latest"

    assert cli("versions", place, "--rollback", "--json").json["latest"] == 1
    assert holds(f"{place}/latest") == "a"
    assert "replaced no other" in cli("versions", place, "--rollback").err
    for absent in (0, 4):
        assert "Choose from 1 to 3" in cli("versions", place, "--rollback", absent).err
    assert cli("versions", place, "--rollback", 2).status == 0
    assert holds(f"{place}/latest") == "b"


def test_a_version_cannot_be_an_output_and_a_changed_one_is_not_restored(place, cli, holds):
    assert add(opened(place), "a") and add(opened(place), "b")
    for folder in ("versions/1", "latest"):
        with pytest.raises(TokengraftError, match="never changes"):
            check_output(f"{place}/{folder}")
    write_whole(f"{place}/versions/1/tokenizer.json", b"edited")
    assert "versions/1/tokenizer.json is missing or was changed" in cli("versions", place, "--rollback").err
    assert holds(f"{place}/latest") == "b"


def test_a_copy_of_a_version_is_an_ordinary_result(tmp_path):
    assert add(opened(str(tmp_path / "history")), "a")
    assert "a.txt" in check_output(str(shutil.copytree(tmp_path / "history/latest", tmp_path / "mine")))


def test_folders_without_a_sound_history_are_refused(place, cli):
    assert "holds no versions" in cli("versions", place).err
    write_whole(f"{place}/thesis.tex", b"")
    with pytest.raises(TokengraftError, match="not empty"):
        History(place).require_ours()
    for content, message in [(b"{", "000001.json is missing or damaged"), (b'{"format": 2}', "newer tokengraft")]:
        write_whole(f"{place}/history/000001.json", content)
        assert message in cli("versions", place).err


def test_of_overlapping_runs_one_adds_the_next_version(place, holds):
    for number, marks in enumerate(["abc", "def"], start=1):
        together = threading.Barrier(len(marks), timeout=120)
        with ThreadPoolExecutor(len(marks)) as pool:
            added = {mark: pool.submit(add, opened(place), mark, ready=together.wait) for mark in marks}
        [winner] = [mark for mark in marks if added[mark].result()]
        assert len(opened(place).versions) == number
        assert holds(f"{place}/latest") == holds(f"{place}/versions/{number}") == winner


def test_latest_on_s3_is_the_last_choice_whenever_two_runs_copy_to_it(s3, holds, overtaken_at):
    assert add(opened(s3), "a") and add(opened(s3), "b")
    for step in range(1, 100):  # the first change is the entry, which the next run must see
        with overtaken_at(step, lambda: History(s3).roll_back(2)) as other:
            History(s3).roll_back(1)
        assert holds(f"{s3}/latest") == ("b" if other else "a")
        if not other:
            break
    assert not other and step > 5


def test_latest_on_s3_loses_nothing_that_was_saved_into_it(s3, contents):
    assert add(opened(s3), "a")
    write_whole(f"{s3}/latest/notes.md", b"mine")
    assert add(opened(s3), "b")
    write_whole(f"{s3}/latest/model.safetensors", b"trained for weeks")
    before = contents(f"{s3}/latest")
    assert add(history := opened(s3), "c") and "latest.previous-1" in history.notes[0]
    assert contents(f"{s3}/latest.previous-1") == before
    assert (before["notes.md"], before["tokenizer.json"]) == (b"mine", b"b")
    assert contents(f"{s3}/latest").keys() == {"notes.md", "tokenizer.json", "c.txt", "report.json"}


def test_after_a_kill_at_any_step_a_version_is_whole_or_absent(place, holds, killed_at):
    assert add(opened(place), "first")
    outcomes, latest = set(), "first"
    for step in range(100):
        history = opened(place)
        count = len(history.versions)
        with killed_at(step) as died:
            add(history, f"step{step}")
        history = opened(place)
        outcomes.add(added := len(history.versions) - count)
        latest = f"step{step}" if added else latest
        assert holds(f"{place}/latest") == holds(history.folder(history.versions[-1])) == latest
        if not died:
            break
    assert not died and outcomes == {0, 1}
