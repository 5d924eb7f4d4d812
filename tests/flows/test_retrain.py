import csv
import json
import os

import pytest
from forked import Forked
from sentencepiece import SentencePieceProcessor
from support import EXAMPLES

from tokengraft.output.history import History

pytestmark = pytest.mark.usefixtures("prefect_server")


@pytest.fixture
def job(tmp_path, mistral, shards, write_settings, cli):
    class Job:
        corpus, out, store, file = (tmp_path / name for name in ("corpus", "out", "store", "settings.toml"))

        def set(self, **changes):
            table = {"original": mistral, "training_data": "./corpus", "output": "out", "store": "store"}
            table |= {"replacement_languages": ["CJK_merged"], "vocab_size": 120}
            write_settings(self.file, {"retrain.arabic": table | changes})

        def tick(self):
            result = cli("retrain", self.file, "--json").json
            self.computed = [stage["name"] for stage in result["stages"] if not stage["cached"]]
            self.stages = result["stages"]
            return [(base["version"], base["latest"]) for base in result["bases"]]

    job = Job()
    job.corpus.mkdir()
    for name, text in zip("ab", shards, strict=False):
        (job.corpus / f"{name}.txt").write_bytes(text)
    job.set()
    return job


def new_pieces(folder):
    with (folder / "replaced_ids.csv").open(encoding="utf-8-sig", newline="") as file:
        return {row["new_piece"]: int(row["id"]) for row in csv.DictReader(file)}


def pieces(folder):
    model = SentencePieceProcessor(str(folder / "tokenizer.model"))
    return model.id_to_piece(list(range(len(model))))


def test_a_growing_corpus(job, shards, contents, cli):
    assert job.tick() == [(1, 1)]
    first, everything = contents(job.out / "versions/1"), contents(job.out)
    assert contents(job.out / "latest") == first

    assert job.tick() == [(None, 1)] and job.stages == []
    assert contents(job.out) == everything

    # The same text in a file that was touched makes no version, and is not looked at twice.
    os.utime(job.corpus / "a.txt", (1, 1))
    assert job.tick() == [(None, 1)] and job.computed == ["download"]
    assert job.tick() == [(None, 1)] and job.stages == []

    # Pruning keeps what the next retraining builds on.
    assert cli("store", "--store", job.store, "--prune", "--json").json["outputs"] == [str(job.out)]
    (job.corpus / "c.txt").write_bytes(shards[2])
    job.set(vocab_size=200)
    assert job.tick() == [(2, 2)] and job.computed.count("count") == 1
    assert contents(job.out / "versions/1") == first

    old, new = (new_pieces(job.out / f"versions/{number}") for number in (1, 2))
    survivors = old.keys() & new.keys()
    assert len(survivors) > 60 and all(old[piece] == new[piece] for piece in survivors)
    report = json.loads((job.out / "latest/report.json").read_text())
    pairs = zip(pieces(job.out / "versions/1"), pieces(job.out / "versions/2"), strict=True)
    assert report["changed_ids"] == [i for i, (before, after) in enumerate(pairs) if before != after]
    assert report["version"]["fertility"] == pytest.approx(report["evaluation"]["after"]["fertility"])
    assert report["version"]["fertility"] < report["version"]["previous_fertility"]
    assert report["settings"]["vocab_size"] == 200 and report["libraries"]["sentencepiece"]
    assert report["digests"]["corpus"] != json.loads(first["report.json"])["digests"]["corpus"]

    # With no previous version, the same pieces are placed anew.
    job.set(vocab_size=200, output="fresh")
    assert job.tick() == [(1, 1)] and "replace" in job.computed and "train" not in job.computed
    assert new_pieces(job.out.with_name("fresh") / "latest") != new

    job.set(vocab_size=50)
    assert job.tick() == [(3, 2)]
    assert contents(job.out / "latest") == contents(job.out / "versions/2")

    assert cli("versions", job.out, "--rollback").status == 0
    assert job.tick() == [(None, 1)]
    assert contents(job.out / "latest") == first


def test_a_failed_base_is_tried_again_and_a_changed_base_or_test_text_counts(job, mistral, tmp_path, cli):
    good, bad, test = tmp_path / "good.model", tmp_path / "bad.model", tmp_path / "test.txt"
    good.write_bytes(mistral.read_bytes())
    bad.write_bytes(b"not a model")
    test.write_bytes((EXAMPLES / "arabic.txt").read_bytes())
    job.set(original=[good, bad], test_text=test)
    failed = cli("retrain", job.file)
    assert failed.status == 1 and "1 of 2 bases failed" in failed.err and "good: Version 1" in failed.out
    assert not History(str(job.out / "bad")).entries

    bad.write_bytes(mistral.read_bytes())
    assert job.tick() == [(None, 1), (1, 1)]
    bad.write_bytes(mistral.with_name("mistral_instruct_tokenizer_240323.model.v3").read_bytes())
    assert [version for version, _ in job.tick()] == [None, 2]
    job.set(original=[good], output="out/good", test_text=test)
    test.write_bytes(test.read_bytes()[:2000].rpartition(b"\n")[0])
    assert job.tick() == [(2, 2)] and "train" not in job.computed


def test_a_broken_promise_makes_no_version(job, cli, monkeypatch):
    from tokengraft.adapt.graft import replace

    def misplaced(*args, **kwargs):
        changes, offered = place(*args, **kwargs)
        english = SentencePieceProcessor(str(job.out / "latest/tokenizer.model")).piece_to_id("▁the")
        changes[english] = changes.pop(max(changes))
        return changes, offered

    assert job.tick() == [(1, 1)]
    job.set(vocab_size=130)
    place = replace.place
    with monkeypatch.context() as patch:
        patch.setattr(replace, "place", misplaced)
        assert "failed its checks" in cli("retrain", job.file).err
    assert len(History(str(job.out)).versions) == 1
    assert job.tick() == [(2, 2)]


def test_two_runs_at_once_write_one_version(job, contents):
    runs = [run.wait() for run in [Forked("retrain", job.file, "--json") for _ in range(2)]]
    assert [run.status for run in runs] == [0, 0], [run.err for run in runs]
    assert {json.loads(run.out)["bases"][0]["version"] for run in runs} == {1, None}
    history = History(str(job.out))
    assert len(history.versions) == 1
    history.require_intact(history.latest)
    assert contents(job.out / "latest") == contents(job.out / "versions/1")
