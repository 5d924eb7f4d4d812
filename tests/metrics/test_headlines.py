"""Figures that would mislead if sources were pooled."""

import pytest
from grafting import AMHARIC, lines_of
from small_models import T5

from tokengraft.report import tables
from tokengraft.report.models import Report
from tokengraft.report.verdict import verdict

pytestmark = pytest.mark.usefixtures("prefect_server")
MBERT = "google-bert/bert-base-multilingual-cased"


@pytest.fixture
def texts(shared, tmp_path):
    def write(name, source, limit):
        (tmp_path / name).write_text("\n".join(lines_of(shared / "corpora" / source, limit)), encoding="utf-8")
        return tmp_path / name

    return write


def test_chinese_among_the_test_texts_is_a_cost_and_not_the_headline(cli, mistral, texts, tmp_path):
    finnish, tests = texts("train.txt", "fi.train.txt.gz", 500), [texts("zh.txt", "keep/zh.txt", 300)]
    tests.append(texts("fi.txt", "fi.test.txt", 200))
    options = ["--original", mistral, "--replacement-languages", "CJK_merged", "--training-data", finnish]
    options += ["--vocab-size", 1459]
    report = Report(**cli("pipeline", *options, "--test-text", *tests, "--output", tmp_path / "out", "--json").json)
    evaluation, said = report.evaluation, verdict(report)
    chinese, own = evaluation.sources
    assert evaluation.after.tokens > evaluation.before.tokens and chinese.after.tokens > chinese.before.tokens
    assert f"fi.txt needs {1 - own.after.tokens / own.before.tokens:.0%} fewer tokens" in said.gain
    assert "zh.txt" not in said.gain and "more tokens" in said.cost
    assert evaluation.curve[-1].fertility == pytest.approx(own.after.fertility, rel=0.01)


def test_a_source_that_the_base_cannot_read_is_shown_so_and_no_tick_contradicts_a_note(cli, hub_model, texts, tmp_path):
    (amharic := tmp_path / "am.txt").write_text("\n".join(AMHARIC * 300), encoding="utf-8")
    options = ["--original", hub_model(T5), "--grow", 200, "--output", tmp_path / "out", "--json"]
    report = Report(**cli("pipeline", *options, "--training-data", texts("fi.txt", "fi.test.txt", 200), amharic).json)
    header, (finnish, unreadable) = tables.training_sources(report)
    assert (
        unreadable[header.index("Unknown text")].startswith("100.0% ->")
        and unreadable[-1] == "do not compare" != finnish[-1]
    )
    assert not any("cannot use this result" in note for note in report.notes)
    assert any("tokenizer.model agree" in check for check in report.checks)


def test_trimming_gives_each_keep_source_a_row_and_evaluate_compares_by_pieces(cli, hub_model, texts, tmp_path):
    keep = texts("fi.txt", "fi.train.txt.gz", 1500), texts("en.txt", "keep/en.txt", 300)
    options = ["--original", hub_model(MBERT), "--keep-text", *keep, "--output", tmp_path / "out", "--json"]
    report = Report(**cli("trim", *options).json)
    finnish, english = report.trim.cost.sources
    assert (finnish.name, english.name) == ("fi.txt", "en.txt")
    assert english.after.same_lines / english.lines < finnish.after.same_lines / finnish.lines
    assert "en.txt" in verdict(report).cost and all(point.tokenizer_bytes for point in english.other_sizes)
    compared = cli("evaluate", "--tokenizer", MBERT, tmp_path / "out", "--test-text", keep[1], "--json").json
    assert compared["results"][1]["lines_changed"] == 0
