"""The command that a run ends with runs when it is pasted, in any folder."""

import html
import re
import shlex
import shutil

import pytest
from small_models import cut_down, llama
from support import EXAMPLES, module

pytestmark = pytest.mark.usefixtures("prefect_server")


@pytest.fixture
def home(mistral, tmp_path, monkeypatch):
    module("accelerate")
    (home := tmp_path / "my work").mkdir()
    llama(home / "base", cut_down(mistral, home / "small.model"))
    for name in ("first.txt", "second.txt"):
        shutil.copy(EXAMPLES / "arabic.txt", home / name)
    (home / "test.txt").write_text("ذهب الطلاب إلى المكتبة في الصباح الباكر\n", encoding="utf-8")
    monkeypatch.chdir(home)
    return home


@pytest.fixture
def follow(cli, home, monkeypatch):
    """Runs the Next command of a run in another folder, and returns its words and what it said."""

    def run(said, *more, **filled):
        assert said.status == 0, said.err
        words = shlex.split(re.search(r"(?m)^    tokenizer (.*)", said.out)[1])
        with monkeypatch.context() as patch:
            patch.chdir(home.parent)
            then = cli(*(filled.get(word, word) for word in words), *more)
        assert then.status == 0, then.err
        return words, then

    return run


def test_after_adapting_and_after_distilling_on_another_corpus(cli, home, follow, monkeypatch):
    from tokengraft.metrics.measures import Measure

    goal = ["--original", "base", "--grow", 30, "--training-data", "first.txt", "--test-text", "test.txt"]
    words, _ = follow(cli("pipeline", *goal, "--output", "out"), "--tokens", 300, "--no-measure-model")
    assert words == [
        "distill",
        f"{home}/out",
        "--training-data",
        f"{home}/first.txt",
        "--test-text",
        f"{home}/test.txt",
    ]

    monkeypatch.setattr(Measure, "loss", lambda *_: 1)
    said = cli("distill", "out", "--training-data", "second.txt", "--test-text", "test.txt", "--tokens", 400)
    assert said.out.startswith("Not ready") and "takes this model's place" in said.out
    page = html.unescape((home / "out/report.html").read_text())
    assert "tokenizer distill RESULT --training-data DATA --test-text TEST_TEXT --tokens" in page
    assert "<title>base for Arabic:" in page
    words, then = follow(said, "--no-measure-model")
    assert words[2:6] == ["--training-data", f"{home}/second.txt", "--test-text", f"{home}/test.txt"]
    follow(then)


def test_after_writing_rows(cli, home, follow):
    assert cli("pipeline", "--original", "base", "--grow", 30, "--training-data", "first.txt", "--output", "out").out
    said = cli("weights", "out", "--no-measure-model")
    follow(said, "--tokens", 300, "--no-measure-model", DATA=home / "first.txt")


def test_after_trimming(cli, home, follow):
    _, sliced = follow(cli("trim", "--original", "base", "--keep-text", "first.txt", "--output", "out"))
    assert "measured on model-written lines" in sliced.out
    follow(sliced, "--lines", 2, FILE=home / "test.txt")


def test_after_building(cli, home, follow):
    said = cli("build", "--recipe", "bert", "--training-data", "first.txt", "--vocab-size", 300, "--output", "out")
    follow(said, OTHER=home / "base", FILE=home / "test.txt")


def test_after_retraining(cli, home, follow):
    table = "[retrain.ar]\noriginal = 'base'\ntraining_data = 'first.txt'\noutput = 'history'\ngrow = 30"
    (home / "settings.toml").write_text(table)
    follow(cli("retrain", "settings.toml"), "--tokens", 300, "--no-measure-model", DIR=home / "model")
